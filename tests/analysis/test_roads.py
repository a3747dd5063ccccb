import geopandas as gpd
import networkx as nx
import numpy as np
import pytest
import shapely
from affine import Affine

from mmseg_mining.analysis import centre_lines
from mmseg_mining.apis import roads
from mmseg_mining.errors import InputError
from tests.helpers import NORTH, UTM, WEST, class_raster, north_up, write_picture, write_raster


def line(*points):
    """Metres east and south of the tests' origin."""
    return shapely.LineString([(WEST + x, NORTH - y) for x, y in points])


BEND = [(200 + 80 * np.cos(a), 250 + 80 * np.sin(a)) for a in np.linspace(0, np.pi, 40)]
NETWORK = [
    line((20, 100), (380, 100)),
    line((120, 20), (120, 250)),
    line(*BEND),
    line((280, 250), (330, 100)),
]


def network_raster(tmp_path, lines, crs=UTM, transform=None, extra=()):
    shapes = gpd.GeoSeries([*shapely.buffer(lines, 4), *extra], crs=UTM).to_crs(crs)
    return class_raster(
        tmp_path / "a.tif", list(shapes), (400, 400), transform or north_up(size=1), crs=crs
    )


def layer(name):
    return gpd.read_file("out/roads.gpkg", layer=name)


@pytest.mark.parametrize("block", [1024, 77])
@pytest.mark.parametrize("crs", [UTM, "EPSG:4326", "EPSG:3857"])
def test_length_width_and_junctions_in_any_crs(tmp_path, monkeypatch, crs, block):
    monkeypatch.setattr(centre_lines, "BLOCK", block)
    left, bottom, right, top = (
        gpd.GeoSeries([line((0, 0), (400, 400))], crs=UTM).to_crs(crs).total_bounds
    )
    transform = Affine((right - left) / 400, 0, left, 0, (bottom - top) / 400, top)
    summary = roads(network_raster(tmp_path, NETWORK, crs, transform), "out")
    assert summary["length_m"] == pytest.approx(shapely.length(NETWORK).sum(), rel=0.015)
    assert summary["roads"]["mean_width_m"] == pytest.approx(8, abs=0.8)
    assert sorted(layer("nodes").roads) == [1, 1, 1, 3, 4]
    lines = layer("roads").to_crs(UTM)
    assert nx.is_connected(nx.Graph(zip(lines.from_node, lines.to_node, strict=True)))
    assert lines.within(shapely.MultiLineString(NETWORK).buffer(3.5)).all()


def test_short_gaps_are_bridged_and_spurs_pruned(tmp_path):
    pieces = [
        line((20, 50), (150, 50)),
        line((164, 50), (250, 50)),
        line((290, 50), (380, 50)),
        line((100, 64), (100, 200)),
    ]
    bump, speck = line((60, 50), (60, 43)).buffer(2), line((300, 300), (302, 300)).buffer(3)
    path = network_raster(tmp_path, pieces, extra=[bump, speck])
    found = roads(path, "out")["roads"]
    assert (found["bridged_gaps"], found["junctions"], found["count"]) == (2, 1, 4)
    assert roads(path, "out", max_gap=0)["roads"]["junctions"] == 0


def test_grades(tmp_path):
    ramp = write_raster(
        tmp_path / "dsm.tif", np.tile(0.4 * np.arange(80), (80, 1)), north_up(size=5)
    )
    roads(
        network_raster(tmp_path, [line((20, 50), (380, 50)), line((50, 90), (50, 380))]),
        "out",
        dsm=ramp,
    )
    lines = layer("roads").sort_values("length_m")
    np.testing.assert_allclose(lines[["grade_pct", "max_grade_pct"]], [[0, 0], [8, 8]], atol=0.2)
    with pytest.raises(InputError, match="no heights"):
        roads(
            tmp_path / "a.tif",
            "out",
            dsm=write_raster(tmp_path / "far.tif", np.ones((9, 9)), north_up(900)),
        )


def test_no_roads_no_crs_and_several_classes(tmp_path):
    assert roads(class_raster(tmp_path / "a.tif", []), "out")["length_m"] == 0
    mask = np.pad(np.ones((5, 60), "uint8"), [(20, 20), (0, 0)])
    assert roads(write_picture(tmp_path / "a.png", mask * 255), "out")["length_m"] is None
    assert layer("roads").length[0] == pytest.approx(57, abs=3)
    mask[0] = 7
    with pytest.raises(InputError, match="--road"):
        roads(write_raster(tmp_path / "b.tif", mask), "out")
    assert roads(tmp_path / "b.tif", "out", road=1)["length_m"] == pytest.approx(570, abs=30)
