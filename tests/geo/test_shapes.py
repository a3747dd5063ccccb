import geopandas as gpd
import numpy as np
import pytest
import shapely
from rasterio.features import shapes
from rasterio.windows import Window

from mmseg_mining.geo.shapes import PIECE_VERTICES, burn, shared_areas


def speckle(seed):
    mask = np.random.default_rng(seed).random((40, 40)) < 0.65
    return np.array([shapely.geometry.shape(x) for x, _ in shapes(mask.view("uint8"), mask)])


def test_shared_areas_are_those_of_the_uncut_shapes():
    first, second = speckle(0), speckle(1)
    assert shapely.get_num_coordinates(first).max() > PIECE_VERTICES
    found = np.zeros((len(first), len(second)))
    for pair, area in shared_areas(first, second).items():
        found[pair] = area
    assert found == pytest.approx(shapely.area(shapely.intersection(first[:, None], second)))


def test_with_a_margin_shapes_share_a_strip_along_their_common_edge():
    left, others = shapely.box([0], 0, 10, 10), shapely.box([10, 11], -5, 20, 15)
    assert shared_areas(left, others, 0.1).to_dict() == {(0, 0): pytest.approx(1)}


def test_more_shapes_than_a_byte_counts_can_be_numbered():
    columns = np.arange(300)
    boxes = gpd.GeoSeries(shapely.box(columns, 0, columns + 1, 1))
    assert burn(boxes, Window(0, 0, 300, 1), columns, np.int32).tolist() == [columns.tolist()]
