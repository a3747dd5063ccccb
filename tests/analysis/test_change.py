import geopandas as gpd
import numpy as np
import pytest
import shapely
from affine import Affine

from mmseg_mining.analysis import change_detection
from mmseg_mining.apis import change, measure
from mmseg_mining.errors import InputError
from mmseg_mining.geo import tracing
from tests.helpers import UTM, box, class_raster, hectares, north_up, read_band, write_layer

PIT = box(10, 10, 30, 30)


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    for module in (tracing, change_detection):
        monkeypatch.setattr(module, "BLOCK", 41)


def compare(tmp_path, before, after, **options):
    paths = [
        class_raster(tmp_path / f"{n}.tif", shapes) for n, shapes in enumerate([before, after])
    ]
    return change(*paths, "out", **options)


def totals(summary):
    return [summary[f"{kind}_hectares"] for kind in ("gained", "lost", "stable")]


def test_gained_lost_and_stable_by_permit(tmp_path):
    permits = write_layer(tmp_path / "p.gpkg", [box(0, 0, 45, 100)], permit=["A"])
    summary = compare(tmp_path, [PIT], [box(15, 10, 35, 30)], permits=permits)
    assert totals(summary) == [hectares(300), hectares(150), hectares(750)]
    expected = {"stable": hectares(750), "gained": hectares(150), "lost": hectares(150)}
    assert summary["permits"][0]["classes"] == expected
    assert summary["gained_outside_permits_hectares"] == hectares(150)
    assert np.bincount(read_band("out/classes.tif").ravel()).tolist() == [8800, 750, 300, 150]
    for _ in range(2):
        assert measure("out", "out")["disturbed_hectares"] == hectares(1050)
    with pytest.raises(InputError, match="another map"):
        measure(tmp_path / "0.tif", "out")


def test_ground_that_either_date_lacks_is_never_change(tmp_path):
    before = class_raster(tmp_path / "a.tif", [(box(0, 0, 100, 40), 1), (box(0, 0, 100, 10), 255)])
    shapes = [(box(0, 0, 200, 40), 1), (box(0, 30, 200, 10), 255)]
    after = class_raster(tmp_path / "b.tif", shapes, (200, 200), north_up(50, size=5))
    summary = change(before, after, "out")
    assert totals(summary) == [0, 0, hectares(50 * 20)]
    assert summary["observed_hectares"] == hectares(50 * 80)
    assert summary["unobserved_hectares"] == hectares(150 * 100 - 50 * 80)


def test_the_same_mine_on_another_crs_and_grid_has_not_changed(tmp_path):
    mine = shapely.Point(north_up() @ (50, 50)).buffer(300)
    in_degrees = gpd.GeoSeries([mine], crs=UTM).to_crs(4326)[0]
    grid = Affine(7e-5, 0, in_degrees.bounds[0] - 1e-3, 0, -7e-5, in_degrees.bounds[3] + 1e-3)
    after = class_raster(tmp_path / "b.tif", [in_degrees], (130, 130), grid, crs="EPSG:4326")
    summary = change(class_raster(tmp_path / "a.tif", [mine]), after, "out")
    assert totals(summary) == [0, 0, pytest.approx(28.27, rel=0.01)]


def test_misregistration_is_removed_and_stated(tmp_path):
    summary = compare(tmp_path, [PIT], [box(11, 11, 30, 30)])
    assert totals(summary) == [0, 0, hectares(900)]
    assert summary["removed_hectares"]["edge_slivers"] == {
        "gained": hectares(59),
        "lost": hectares(59),
    }
    unfiltered = compare(tmp_path, [PIT], [box(11, 11, 30, 30)], edge_tolerance=0)
    assert totals(unfiltered) == [hectares(59), hectares(59), hectares(841)]


def test_a_real_advance_and_a_new_narrow_road_stay_whole(tmp_path):
    summary = compare(tmp_path, [PIT], [box(10, 10, 32, 30), box(70, 0, 1, 100)])
    assert totals(summary) == [hectares(60 + 100), 0, hectares(900)]


def test_small_patches_leave_the_raster_and_the_totals_still_add_up(tmp_path):
    specks = [box(81, 81, 2, 2), box(60, 60, 3, 3)]  # the first lies across four blocks
    summary = compare(tmp_path, [PIT, box(5, 90, 1, 3)], [PIT, *specks])
    assert totals(summary) == [hectares(9), 0, hectares(904)]
    assert summary["removed_hectares"]["below_min_area"] == {
        "gained": hectares(4),
        "lost": hectares(3),
    }
    assert (summary["before_hectares"], summary["after_hectares"]) == (hectares(903), hectares(913))
    assert (read_band("out/classes.tif") == 2).sum() == 9


def test_maps_that_cannot_be_compared(tmp_path):
    first = class_raster(tmp_path / "a.tif", [PIT])
    with pytest.raises(InputError, match="does not overlap"):
        change(first, class_raster(tmp_path / "b.tif", [], transform=north_up(500)), "out")
    with pytest.raises(InputError, match="--value-map"):
        change(first, class_raster(tmp_path / "b.tif", [PIT], nodata=0), "out")
    assert totals(change(first, tmp_path / "b.tif", "out", value_map="0=0,1=1"))[2] == hectares(900)


def test_255_means_the_same_on_both_dates(tmp_path):
    cloud = (box(60, 60, 30, 30), 255)
    before = class_raster(tmp_path / "a.tif", [cloud], nodata=None)
    after = class_raster(tmp_path / "b.tif", [cloud, (PIT, 1)], nodata=None)
    with pytest.raises(InputError, match="the value 255"):
        change(before, after, "out")
