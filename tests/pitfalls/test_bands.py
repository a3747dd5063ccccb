"""Which band is which, and scenes that are not one plain file."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from PIL import Image
from rasterio.enums import ColorInterp
from rasterio.rpc import RPC

from mmseg_mining import apis
from mmseg_mining.errors import InputError
from mmseg_mining.io.scene import Scene
from mmseg_mining.io.scene_files import find_scenes
from tests.helpers import hectares, north_up, threshold_model, write_picture, write_raster
from tests.pitfalls.scenes import IMAGE, PIXELS, RGB, TRUTH, mined, predict, prepare, save

BGR = {"colorinterp": [ColorInterp.blue, ColorInterp.green, ColorInterp.red]}
SPELLINGS = [
    ["B02", "B03", "B04"],
    ["SR_B2", "SR_B3", "SR_B4"],
    ["Blue", "Green", "Red"],
    [f"B{n}, central wavelength {nm} nm" for n, nm in ((2, 490), (3, 560), (4, 665))],
    None,
]


@pytest.mark.parametrize("wanted", [RGB, ["B4", "B3", "B2"]])
@pytest.mark.parametrize("names", SPELLINGS)
def test_bands_are_known_by_any_usual_name_or_a_declared_colour(names, wanted):
    path = save(image=IMAGE[::-1], names=names, declare=None if names else BGR)
    result = predict(path, threshold_model("m.safetensors", band_names=wanted))
    assert mined(result) == PIXELS and not result["notes"]
    manifest = prepare([path, save("other.tif", names=wanted)])
    assert manifest.imagery.mean == pytest.approx(IMAGE.mean((1, 2)))


def test_an_order_that_was_assumed_is_stated():
    assert "by position" in predict(save(names=None))["notes"][0]


def test_numbers_that_could_be_any_sensors_are_asked_about():
    path = save(image=IMAGE[[2, 1, 0, 0]], names=["B1", "B2", "B3", "B4"])
    with pytest.raises(InputError, match="--bands"):
        predict(path)
    assert mined(predict(path.rename("LT05_L2SP_a.tif"))) == PIXELS


def test_a_model_of_unnamed_bands_is_not_fed_blue_for_red():
    with pytest.raises(InputError, match="--bands"):
        predict(save(image=IMAGE[::-1], names=None, declare=BGR), threshold_model("m.safetensors"))


def test_a_version_1_model_keeps_the_order_that_it_was_trained_on():
    path = save(names=None, declare=BGR)
    assert mined(predict(path, threshold_model("m.safetensors", format_version=1))) == PIXELS


def test_infrared_that_is_tagged_as_alpha_masks_nothing():
    infrared = np.where(TRUTH, 0, IMAGE[:1])
    tags = {"photometric": "rgb", "alpha": "yes"}
    path = save(image=np.vstack([IMAGE, infrared]), names=None, **tags)
    assert prepare(path).imagery.bands == [1, 2, 3, 4]
    assert mined(predict(path)) == PIXELS
    assert mined(predict(path, threshold_model("m.safetensors", format_version=1))) == PIXELS


@pytest.mark.parametrize(
    ("pattern", "bands", "quality", "values"),
    [
        ("T50_20230709T095559_{}_10m.tif", ["B04", "B03", "B02"], "SCL", (4, 9)),
        ("Red_Dog_St_Ives_b2_{}.tif", ["B04", "B03", "B02"], "SCL", (4, 9)),
        ("R10m/T50_{}_10m.tif", ["B04", "B03", "B02"], "SCL", (4, 9)),
        ("{}.tif", RGB, "scl", (4, 9)),
        ("LC08_L2SP_20230709_{}.TIF", ["SR_B4", "SR_B3", "SR_B2"], "QA_PIXEL", (21824, 22280)),
        ("LE07_L2SP_20230709_{}.TIF", ["SR_B3", "SR_B2", "SR_B1"], "QA_PIXEL", (5440, 5896)),
    ],
)
def test_one_file_for_each_band_is_one_scene_with_its_clouds(pattern, bands, quality, values):
    for name, band in zip(bands, IMAGE, strict=True):
        write_raster(f"2023-07-09/{pattern.format(name)}", band // 2, declare={"scales": [2]})
    clouds = np.full((50, 50), values[0], "uint16")
    clouds[45:] = values[1]
    name = pattern.format(quality).replace("10m", "20m")
    write_raster(f"2023-07-09/{name}", clouds, north_up(size=20))
    result = predict("2023-07-09")
    assert mined(result) == PIXELS and result["unobserved_hectares"] == hectares(1000)
    assert result.dates == ["2023-07-09"]
    manifest = prepare("2023-07-09")
    assert len(manifest.imagery.bands) == 3 and sum(manifest.class_pixels("train")) == 9000
    apis.measure(result.folder, "again")
    assert "data:image/jpeg" in Path("again/report.html").read_text()


def test_band_files_keep_their_mask_band():
    for name, band in zip(RGB, IMAGE, strict=True):
        with rasterio.open(write_raster(f"in/{name}.tif", band), "r+") as raster:
            raster.write_mask(np.arange(100)[:, None].repeat(100, 1) < 90)
    assert predict("in")["unobserved_hectares"] == hectares(1000)


@pytest.mark.parametrize(
    "names", [(None, RGB[::-1]), (RGB[::-1], None), (["B4", "B3", "B2"], ["B12", "B11", "B8"])]
)
def test_a_dataset_mixes_no_band_orders(names):
    with pytest.raises(InputError, match="cannot go into one dataset"):
        prepare([save(f"{index}.tif", names=own) for index, own in enumerate(names)])


def test_tiles_that_are_only_named_like_bands_stay_apart():
    for index in (1, 2):
        write_raster(f"in/site_B{index}.tif", IMAGE[0], north_up(100 * index))
        save(f"in/block_B{index}.tif")
    assert len(find_scenes("in")) == 4


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_a_photograph_with_an_orientation_tag_is_refused(suffix):
    exif = Image.Exif()
    exif[274] = 3
    picture = (IMAGE // 10).astype("uint8").transpose(1, 2, 0)
    write_picture(Path(f"images/a.{suffix}"), picture, exif=exif)
    write_picture(Path("masks/a.png"), TRUTH.astype("uint8"))
    with pytest.raises(InputError, match="EXIF"):
        prepare("images", labels="masks")


def test_subdatasets_are_listed_and_each_can_be_given():
    for name in "AB":
        rasterio.shutil.copy(
            write_raster("band.tif", IMAGE[0]),
            "both.gpkg",
            driver="GPKG",
            raster_table=name,
            append_subdataset="YES" if name == "B" else "NO",
        )
    model = threshold_model("m.safetensors", bands=1)
    with pytest.raises(InputError, match=r"GPKG:both\.gpkg:B"):
        predict("both.gpkg", model)
    assert mined(predict("GPKG:both.gpkg:B", model)) == PIXELS


@contextmanager
def served():
    """The working folder, on loopback. In this process, GDAL would hold the server's thread up."""
    command = [sys.executable, "-u", "-m", "http.server", "0", "--bind", "127.0.0.1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split("(")[1].split(")")[0]
        finally:
            server.kill()


def test_a_url_is_read_and_its_token_is_not_kept(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    save(image=IMAGE[:, :32, :48])  # within one request: this server has no ranges
    with served() as address:
        result = predict(f"{address}s.tif?token=secret")
        with pytest.raises(InputError, match=f"^{address}gone.tif: cannot be read"):
            predict(f"{address}gone.tif")
    assert mined(result) == 600 and result.folder == Path("maps/s")
    assert "secret" not in (result.folder / "summary.json").read_text()


def test_rpcs_are_kept():
    first, row, column = ([float(i == n) for i in range(20)] for n in (0, 2, 1))
    rpcs = RPC(0, 500, 26, 0.01, first, row, 50, 50, 117, 0.01, first, column, 50, 50)
    with rasterio.open("s.tif", "w", "GTiff", 100, 100, 3, dtype="uint16", rpcs=rpcs) as raster:
        raster.write(IMAGE)
    folder = predict("s.tif").folder
    for name in ("classes.tif", "probability.tif"):
        with rasterio.open(folder / name) as raster:
            assert (raster.rpcs.lat_off, raster.rpcs.samp_num_coeff) == (26, column)


@pytest.mark.parametrize(
    ("name", "date"),
    [
        ("S2A_MSIL2A_20230709T095559_N0509_20230710T1200", "2023-07-09"),
        ("pit 2021-06-19", "2021-06-19"),
        ("mines_2024", "2024"),
        ("S2_2025_10m", "2025"),
        ("mine_2025-07", "2025-07"),
        ("img_2020_1980", None),
        ("20231399", None),
    ],
)
def test_the_date_in_a_name(name, date):
    assert Scene.open(save(f"{name}.tif")).header.date == date
