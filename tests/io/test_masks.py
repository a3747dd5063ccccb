import numpy as np
import pytest
import rasterio
from PIL import Image

from mmseg_mining.errors import InputError
from mmseg_mining.io.legend import decide_legends, parse_value_map
from mmseg_mining.io.masks import Mask
from tests.helpers import write_picture, write_raster

DISC = (np.hypot(*np.mgrid[-32:32, -32:32]) < 20).astype("uint8")
THREE = DISC + DISC * np.tri(64, dtype="uint8")
COLOURS = [(0, 0, 0), (128, 0, 0), (0, 128, 0)]


def classes_of(*paths, value_map=None):
    all_contents, codes = [], []
    for path in paths:
        with Mask(path) as mask:
            all_contents.append(mask.contents())
            codes.append(mask.read(mask.grid, mask.grid.whole))
    legends = decide_legends(all_contents, value_map and parse_value_map(value_map))
    return [legend.apply(code) for legend, code in zip(legends, codes, strict=True)]


BINARY_FORMS = {
    "ones": lambda p: write_picture(p / "m.png", DISC),
    "white": lambda p: write_picture(p / "m.png", DISC * 255),
    "one bit": lambda p: write_picture(p / "m.png", DISC.astype(bool)),
    "rgb": lambda p: write_picture(p / "m.png", np.dstack([DISC * 255] * 3)),
    "red": lambda p: write_picture(p / "m.png", np.uint8(COLOURS)[DISC]),
    "transparent": lambda p: write_picture(p / "m.png", np.dstack([DISC * 255] * 4)),
    "palette": lambda p: write_picture(p / "m.png", DISC, COLOURS),
    "float": lambda p: write_raster(p / "m.tif", DISC.astype("float32")),
    "0 declared nodata": lambda p: write_raster(p / "m.tif", DISC, nodata=0),
    "jpeg": lambda p: write_picture(p / "m.jpg", np.dstack([DISC * 255] * 3), quality=80),
}


@pytest.mark.parametrize("form", BINARY_FORMS)
def test_binary_masks_however_saved(tmp_path, form):
    np.testing.assert_array_equal(classes_of(BINARY_FORMS[form](tmp_path))[0], DISC)


def test_anti_aliased_edges(tmp_path):
    smooth = np.array(Image.fromarray(DISC * 255).resize((150, 150), Image.Resampling.BICUBIC))
    (classes,) = classes_of(write_picture(tmp_path / "m.png", smooth))
    np.testing.assert_array_equal(classes, smooth >= 128)


def test_a_jpeg_mask_with_only_a_speck(tmp_path):
    speck = np.zeros_like(DISC)
    speck[30, 30:33] = 255
    paths = [write_picture(tmp_path / f"{i}.jpg", m) for i, m in enumerate([DISC * 255, speck])]
    np.testing.assert_array_equal(classes_of(*paths)[1], speck // 255)


def test_forms_mixed_in_one_folder(tmp_path):
    rgb = np.uint8(COLOURS)[THREE]
    masks = classes_of(
        write_picture(tmp_path / "palette.png", THREE, COLOURS),
        write_picture(tmp_path / "rgb.png", rgb),
        write_picture(tmp_path / "rgba.png", np.dstack([rgb, np.full_like(THREE, 255)])),
        write_raster(tmp_path / "float.tif", THREE.astype("float32")),
    )
    np.testing.assert_array_equal(masks, [THREE] * 4)


def test_palettes_that_disagree_are_read_by_colour(tmp_path):
    first = write_picture(tmp_path / "a.png", THREE, COLOURS)
    second = write_picture(tmp_path / "b.png", 2 - THREE, COLOURS[::-1])
    with pytest.raises(InputError, match="#008000"):
        classes_of(first, second)
    masks = classes_of(first, second, value_map="#800000=1, #008000=2, *=0")
    np.testing.assert_array_equal(masks, [THREE] * 2)


def test_255_beside_class_numbers_is_ignored(tmp_path):
    mask = np.where(THREE == 2, 255, THREE).astype("uint8")
    np.testing.assert_array_equal(classes_of(write_picture(tmp_path / "m.png", mask))[0], mask)


def test_255_that_could_be_either_stops(tmp_path):
    paths = [write_picture(tmp_path / f"{value}.png", DISC * value) for value in (1, 255)]
    with pytest.raises(InputError, match=r"(?s)255\.png.*--value-map"):
        classes_of(*paths)
    np.testing.assert_array_equal(classes_of(*paths, value_map="0=0,1=1,255=1"), [DISC] * 2)


def test_foreground_declared_nodata_is_not_lost_silently(tmp_path):
    with pytest.raises(InputError, match="--value-map"):
        classes_of(write_raster(tmp_path / "m.tif", DISC * 255, nodata=255))


def test_unlabelled_ground_of_a_class_map_is_ignored(tmp_path):
    (classes,) = classes_of(write_raster(tmp_path / "m.tif", THREE.astype("float32"), nodata=0))
    np.testing.assert_array_equal(classes, np.where(THREE, THREE, 255))


def test_an_unknown_colour_is_named_with_its_file_and_count(tmp_path):
    path = write_picture(tmp_path / "m.png", np.uint8(COLOURS)[THREE])
    with pytest.raises(InputError, match=rf"m\.png: #008000 \({(THREE == 2).sum()} pixels\)"):
        classes_of(path, value_map="0=0,#800000=1")


@pytest.mark.parametrize("text", ["255", "a=1", "1=300", "1=1,"])
def test_bad_value_maps(text):
    with pytest.raises(InputError, match="--value-map"):
        parse_value_map(text)


def test_a_palette_with_white_first_is_ambiguous_unless_a_gis_wrote_it(tmp_path):
    path = write_picture(tmp_path / "m.png", DISC, [255] * 3 + [0] * 3)
    with pytest.raises(InputError, match="0 is white"):
        classes_of(path)
    np.testing.assert_array_equal(classes_of(path, value_map="0=0,1=1")[0], DISC)
    np.testing.assert_array_equal(classes_of(path, value_map="0=0,255=1")[0], 1 - DISC)
    values = np.where(THREE == 2, 255, DISC).astype("uint8")
    with rasterio.open(write_raster(tmp_path / "m.tif", values, nodata=255), "r+") as raster:
        raster.write_colormap(1, {0: (255, 255, 255), 1: (0, 0, 0), 255: (0, 0, 0)})
    for value_map in (None, "1=1,*=0"):
        np.testing.assert_array_equal(
            classes_of(tmp_path / "m.tif", value_map=value_map)[0], values
        )


def test_jpeg_levels_go_to_the_nearest_that_is_named(tmp_path):
    path = write_picture(tmp_path / "m.jpg", np.uint8([0, 100, 255])[THREE], quality=90)
    np.testing.assert_array_equal(classes_of(path, value_map="0=0,100=1,255=2")[0], THREE)
