import shutil

import geopandas as gpd
import numpy as np
import pytest
import shapely
from affine import Affine
from rasterio.crs import CRS

from mmseg_mining.errors import InputError
from mmseg_mining.geo.grid import Grid
from mmseg_mining.geo.shapes import burn
from mmseg_mining.io.vectors import Layer
from tests.helpers import UTM, box, north_up, write_layer

GRID = Grid(40, 40, north_up(), CRS.from_string(UTM))
PIT = box(5, 10, 20, 15)
EXPECTED = np.pad(np.ones((15, 20)), [(10, 15), (5, 15)])


def burnt(source, grid=GRID):
    return burn(Layer.read(source).on_grid(grid), grid.whole)


@pytest.mark.parametrize(
    ("name", "crs"),
    [("a.gpkg", UTM), ("a.geojson", 4326), ("a.shp", 3857), ("a.kml", 4326), ("a.shp.zip", 32649)],
)
def test_any_format_and_crs(tmp_path, name, crs):
    np.testing.assert_array_equal(burnt(write_layer(tmp_path / name, [PIT], to_crs=crs)), EXPECTED)


@pytest.mark.parametrize(
    "geometries",
    [
        [shapely.force_3d(PIT, 300)],
        [None, shapely.Polygon(), PIT],
        [box(5, 10, 15, 15), box(12, 10, 13, 15)],
        [shapely.MultiPolygon([box(5, 10, 15, 15), box(12, 10, 13, 15)])],  # invalid
        [shapely.GeometryCollection([shapely.MultiPolygon([PIT])])],
    ],
)
@pytest.mark.filterwarnings("ignore:.*have no shape")
def test_untidy_geometry(tmp_path, geometries):
    np.testing.assert_array_equal(burnt(write_layer(tmp_path / "a.gpkg", geometries)), EXPECTED)


def test_a_zipped_folder_with_gbk_names(tmp_path):
    (tmp_path / "mines").mkdir()
    features = gpd.GeoDataFrame({"名称": ["采石场"]}, geometry=[PIT], crs=UTM)
    features.to_file(tmp_path / "mines/a.shp", encoding="GBK")
    archive = shutil.make_archive(tmp_path / "mines", "zip", tmp_path, "mines")
    assert Layer.read(archive).field("名称", "--field").tolist() == ["采石场"]


def test_several_layers_need_a_choice(tmp_path):
    write_layer(tmp_path / "a.gpkg", [box(0, 0, 1, 1)], layer="towns")
    path = write_layer(tmp_path / "a.gpkg", [PIT], layer="pits")
    with pytest.raises(InputError, match=r"(?s)towns, pits.*::LAYER"):
        Layer.read(path)
    np.testing.assert_array_equal(burnt(f"{path}::pits"), EXPECTED)


def test_a_missing_or_false_crs_is_named(tmp_path):
    write_layer(tmp_path / "a.shp", [PIT])
    (tmp_path / "a.prj").unlink()
    with pytest.raises(InputError, match="no coordinate system"):
        Layer.read(tmp_path / "a.shp")
    with pytest.raises(InputError, match="beyond 90"):
        Layer.read(write_layer(tmp_path / "a.geojson", [PIT], crs=4326))


def test_features_across_the_world_do_no_harm(tmp_path):
    near = gpd.GeoSeries([PIT], crs=UTM).to_crs(4326)[0]
    path = write_layer(tmp_path / "a.gpkg", [shapely.box(20, -5, 30, 5), near], crs=4326)
    np.testing.assert_array_equal(burnt(path), EXPECTED)


def test_the_antimeridian(tmp_path):
    halves = [shapely.box(179.995, -17.01, 180, -17), shapely.box(-180, -17.01, -179.995, -17)]
    path = write_layer(tmp_path / "a.gpkg", halves, crs=4326)
    lon_lat = Grid(10, 20, Affine(0.001, 0, 179.99, 0, -0.001, -17), CRS.from_epsg(4326))
    np.testing.assert_array_equal(burnt(path, lon_lat), np.pad(np.ones((10, 10)), [(0, 0), (5, 5)]))
    utm = Grid(300, 300, Affine(10, 0, 818_000, 0, -10, 8_119_000), CRS.from_epsg(32760))
    assert int(burnt(path, utm).sum()) * 100 == pytest.approx(1065 * 1107, rel=0.01)


def test_buffers_are_in_ground_metres(tmp_path):
    line = shapely.LineString([(10, 60), (10.1, 60)])  # 5,580 m long
    layer = Layer.read(write_layer(tmp_path / "a.gpkg", [line], crs=4326, to_crs=3857))
    area = layer.buffered(15).features.to_crs(32632).area[0]
    assert area == pytest.approx(5580 * 30 + np.pi * 15**2, rel=0.003)
