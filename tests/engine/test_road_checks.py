import pytest
import shapely
from rasterio.features import rasterize

from mmseg_mining.engine.road_checks import RoadChecks


def drawn(*points, width=5):
    return rasterize([shapely.LineString(points).buffer(width / 2)], (200, 200)) > 0


ROAD = drawn((0, 100), (200, 100))


@pytest.mark.parametrize("other", [drawn((90, 0), (90, 200)), drawn((60, 100), (160, 30), width=3)])
def test_crossings_and_branches_pass(other):
    assert (RoadChecks(1)(ROAD | other) != (ROAD | other)).sum() < 0.03 * (ROAD | other).sum()


@pytest.mark.parametrize(
    "wrong",
    [
        drawn((20, 20), (30, 20)),
        drawn((60, 40), (120, 40), width=50),
        drawn((0, 30), (200, 30), width=1),
        drawn((20, 100), (150, 122)),
    ],
    ids=["short", "wide", "thin", "acute"],
)
def test_what_is_not_shaped_like_a_road_goes(wrong):
    kept = RoadChecks(1)(ROAD | wrong)
    assert kept[ROAD].mean() > 0.95 and kept[wrong & ~ROAD].mean() < 0.25


def test_sizes_are_in_metres():
    thin = drawn((0, 30.5), (200, 30.5), width=1)
    assert (
        RoadChecks(10)(thin).sum() == 200
        and not RoadChecks(10)(drawn((0, 9), (200, 9), width=9)).any()
    )
