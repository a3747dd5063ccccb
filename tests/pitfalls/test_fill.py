"""Which pixels are ground."""

from pathlib import Path

import numpy as np
import pytest
from rasterio.windows import Window

from mmseg_mining import apis
from mmseg_mining.cli import main
from mmseg_mining.errors import InputError
from mmseg_mining.geo.grid import blocks
from mmseg_mining.io.scene import Scene, read_tile
from tests.helpers import hectares, write_raster
from tests.pitfalls.scenes import IMAGE, PIXELS, TRUTH, mined, predict, prepare, save

COLLAR, PATCH = np.s_[:, :5], np.s_[35:55, 20:50]


def filled(value, where, dtype="uint16", image=IMAGE):
    image, is_fill = image.astype(dtype), np.zeros(TRUTH.shape, bool)
    is_fill[where] = True
    image[:, is_fill] = value
    return image, is_fill


def missing(path, **options):
    return np.isnan(Scene.open(path, **options).read()[0])


@pytest.mark.parametrize("where", [COLLAR, PATCH])
@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("uint16", 0),
        ("uint16", 65535),
        ("int16", -9999),
        ("int16", 32767),
        ("int16", -1),
        ("uint16", 10_000),
        ("int32", 2**31 - 1),
        ("float32", 0),
        ("float32", np.finfo("float32").min),
        ("float64", -1e300),
    ],
)
def test_a_flat_area_of_a_usual_fill_is_not_ground(dtype, value, where):
    image, is_fill = filled(value, where, dtype)
    result = predict(save(image=image))
    assert mined(result) == PIXELS and result["unobserved_hectares"] == hectares(is_fill.sum())
    assert prepare("s.tif").imagery.std == pytest.approx(IMAGE[:, ~is_fill].std(1), rel=1e-5)


def test_a_declared_fill_does_not_hide_another():
    image, is_fill = filled(0, PATCH)
    image[:, :3, :3], is_fill[:3, :3] = 777, True
    np.testing.assert_array_equal(missing(save(image=image, nodata=777)), is_fill)


def test_gdal_decides_what_a_rounded_tag_declares():
    image, is_fill = filled(-1.2345678, np.s_[3:5, 3:5], "float32")
    np.testing.assert_array_equal(missing(save(image=image, nodata=-1.2345679)), is_fill)


def test_fill_does_not_depend_on_the_window():
    image, is_fill = filled(0, np.s_[50, :70])  # a thin line, and beside it a few black pixels
    image[:, 10:13, 48:52] = 0
    scene, found = Scene.open(save(image=image)), np.zeros_like(is_fill)
    for window in blocks(Window(0, 0, 100, 100), 25):
        found[window.toslices()] = np.isnan(scene.read(window)[0])
    np.testing.assert_array_equal(found, is_fill)


def test_white_is_a_collar_at_the_edge_a_roof_when_small_and_otherwise_asked_about():
    picture = IMAGE // 10
    collar, is_collar = filled(255, COLLAR, "uint8", picture)
    np.testing.assert_array_equal(missing(save(image=collar)), is_collar)
    np.testing.assert_array_equal(missing("s.tif", nodata=0), is_collar)
    assert not missing(save(image=filled(255, np.s_[40:55, 20:40], "uint8", picture)[0])).any()
    image, is_white = filled(255, np.s_[32:58, 20:80], "uint8", picture)
    with pytest.raises(InputError, match=r"--nodata 255.*--nodata none"):
        prepare(save(image=image))
    for answer, expected in (("255", is_white), ("none", False)):
        main(["prepare", "s.tif", "--nodata", answer, "--out", answer])
        (tile,) = Path(answer).glob("img_dir/train/*.tif")
        np.testing.assert_array_equal(np.isnan(read_tile(tile)[0]), expected)


@pytest.mark.parametrize("invert", [False, True])
def test_sand_that_saturates_and_black_water_are_ground(invert):
    distance = np.hypot(*np.mgrid[:100, :100])  # from a corner, where a collar would be
    glare = (255 - (distance - 50).clip(0)).astype("uint8")
    assert not missing(save(image=np.stack([255 - glare if invert else glare] * 3))).any()


def test_heights_keep_their_zeros_and_lose_their_voids():
    heights = np.zeros((100, 100), "float32")
    heights[TRUTH], heights[40, 40] = 10, -32767
    manifest = prepare(save(), aux=write_raster("ndsm.tif", heights), aux_as_is=True)
    assert manifest.aux.imagery.mean == pytest.approx([10 * PIXELS / 9999])


@pytest.mark.parametrize(
    "collar", [np.tri(100, k=-60, dtype=bool), np.pad(TRUTH[:90, :90] < 0, 5, constant_values=True)]
)
def test_a_white_collar_on_a_map_with_no_mines_is_not_a_mine(collar):
    path = write_raster("map.tif", 255 * collar.astype("uint8"))
    for command in (
        lambda: apis.measure(path, "out"),
        lambda: apis.change(path, path, "out"),
        lambda: apis.sample(path, "p.gpkg"),
        lambda: prepare(save(), labels=path),
    ):
        with pytest.raises(InputError, match="--nodata 255"):
            command()
    result = apis.measure(path, "out", nodata=255)
    assert result["disturbed_hectares"] == 0
    assert result["unobserved_hectares"] == hectares(collar.sum())


def test_a_white_mine_at_the_edge_of_a_map_is_a_mine():
    disc = np.hypot(*np.mgrid[:100, :100]) < 40
    result = apis.measure(write_raster("map.tif", 255 * disc.astype("uint8")), "out")
    assert mined(result) == disc.sum()


def test_a_truncated_envi_file_is_refused():
    path = save("s.img", driver="ENVI")
    assert mined(predict(path)) == PIXELS
    path.write_bytes(path.read_bytes()[:-2000])
    for command in (predict, prepare):
        with pytest.raises(InputError, match="truncated"):
            command(path)
