"""Which class is disturbed."""

import numpy as np
import pytest

from mmseg_mining import apis
from mmseg_mining.errors import InputError
from tests.helpers import box, hectares, write_layer, write_raster
from tests.pitfalls.scenes import prepare, save


def square(name, side, background=0, mine=1, dtype="uint8", **profile):
    classes = np.full((100, 100), background, dtype)
    classes[10 : 10 + side, 10 : 10 + side] = mine
    return write_raster(name, classes, **profile)


@pytest.mark.parametrize(("background", "mine", "nodata"), [(10, 60, 0), (1, 2, None), (2, 1, 0)])
def test_with_no_class_0_the_disturbed_ones_are_asked_for(background, mine, nodata):
    before, after = (square(f"{n}.tif", n, background, mine, nodata=nodata) for n in (20, 30))
    with pytest.raises(InputError, match="--disturbed"):
        apis.measure(before, "a")
    with pytest.raises(InputError, match="--disturbed"):
        apis.change(before, after, "b")
    with pytest.raises(InputError, match="--value-map"):
        prepare(save(), labels=before)
    assert apis.change(before, after, "b", disturbed=[mine])["gained_hectares"] == hectares(500)
    for path in (before, after):
        apis.measure(path, path.stem, disturbed=[mine])
    assert apis.measure("20", "again")["disturbed_hectares"] == hectares(400)
    assert apis.change("20", "30", "c")["gained_hectares"] == hectares(500)


@pytest.mark.parametrize(
    ("dtype", "value", "nodata"),
    [("uint8", 255, 255), ("uint8", 255, None), ("int16", -9999, -9999), ("float32", np.nan, None)],
)
def test_a_background_that_is_saved_as_nodata(dtype, value, nodata):
    before, after = (square(f"{n}.tif", n, value, 1, dtype, nodata=nodata) for n in (20, 30))
    with pytest.raises(InputError, match="--value-map"):
        apis.change(before, after, "a")
    changed = apis.change(before, after, "a", value_map=f"{value}=0,1=1")
    assert changed["gained_hectares"] == hectares(500)
    scored = apis.measure(square("map.tif", 30), "b", labels=before)
    assert scored["scores"][0]["false_alarm_hectares"] == hectares(500)
    assert prepare(save(), labels=before).class_pixels("train") == [9600, 400]


@pytest.mark.parametrize("kind", ["mask", "polygons"])
def test_change_is_scored_against_the_later_date(kind):
    later = np.zeros((100, 100), "uint8")
    later[10:40, 10:40], later[50:60, 50:60], later[70:80, 70:80] = 1, 2, 3
    shapes = [box(10, 10, 30, 30), box(50, 50, 10, 10), box(70, 70, 10, 10)]
    after, options = write_raster("after.tif", later), {}
    if kind == "polygons":
        options = {"label_field": "kind"}
    labels = write_layer("t.gpkg", shapes, kind=[1, 2, 3]) if options else after
    before = write_raster("before.tif", np.where(later == 2, 0, later).astype("uint8"))
    result = apis.change(before, after, "out", labels=labels, disturbed=[1, 3], **options)
    (score,) = result["scores"]
    assert score["iou"] == 1 and score["hit_hectares"] == hectares(1000)


@pytest.mark.parametrize(("mine", "nodata"), [(10, 0), (60, None)])
def test_a_collar_of_zeros_is_no_background(mine, nodata):
    classes = np.pad(np.full((90, 90), 10, "uint8"), 5)
    classes[20:40, 20:40] = mine
    with pytest.raises(InputError, match="--disturbed"):
        apis.measure(write_raster("map.tif", classes, nodata=nodata), "out")


@pytest.mark.parametrize(("background", "mine"), [(1, 2), (10, 60)])
def test_change_from_a_date_with_no_mine(background, mine):
    before, after = (square(f"{n}.tif", n, background, mine) for n in (0, 30))
    assert apis.change(before, after, "out", disturbed=[mine])["gained_hectares"] == hectares(900)
    measured = apis.measure(after, "measured", disturbed=[mine])
    assert prepare(save(), labels=measured).class_pixels("train") == [9100, 900]
