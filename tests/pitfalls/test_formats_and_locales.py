"""Awkward files and machines, through every command that they concern.

The readers' own tests, under tests/geo, have each kind's finer points.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from affine import Affine

from mmseg_mining import apis
from mmseg_mining.errors import InputError
from mmseg_mining.io.result_folder import read_summary
from tests.helpers import (
    TINY,
    box,
    class_raster,
    hectares,
    mine_scene,
    north_up,
    read_band,
    three_sites,
    write_layer,
    write_raster,
)

MINE = [box(12, 20, 32, 24)]


def resaved(path, form):
    """The same raster, in another form and among side files."""
    saved = path.parent / "saved" / f"a.{form}"
    saved.parent.mkdir(exist_ok=True)
    driver, options = {
        "TIF": ("GTiff", {}),
        "jp2": ("JP2OpenJPEG", {"reversible": "yes", "quality": 100}),
        "vrt": ("VRT", {}),
        "tiff": ("GTiff", {"profile": "baseline", "tfw": "yes"}),  # its CRS goes in an .aux.xml
    }[form]
    rasterio.shutil.copy(path, saved, driver=driver, **options)
    for name in (f"._{saved.name}", "Thumbs.db", f"{saved.name}.ovr.bak"):
        saved.with_name(name).write_bytes(b"\0\5\x16\7")
    return saved


@pytest.mark.parametrize("form", ["TIF", "jp2", "vrt", "tiff"])
def test_any_raster_format(model_file, tmp_path, form):
    mine_scene(tmp_path / "a.tif", MINE, bands=4)
    folder, mines = resaved(tmp_path / "a.tif", form).parent, write_layer("m.gpkg", MINE)
    assert apis.prepare(folder, mines, "data", split="1:0:0").class_pixels("train")[1] == 768
    for scene, out in (("a.tif", "clean"), (folder, "found")):
        apis.predict(model_file, scene, out)
    assert read_summary(Path("found/a"))["classes"] == read_summary(Path("clean/a"))["classes"]

    the_map = resaved(class_raster(tmp_path / "maps/a.tif", MINE, nodata=None), form)
    assert apis.measure(the_map, "measured")["disturbed_hectares"] == hectares(768)
    assert apis.change(the_map, "maps/a.tif", "changed")["stable_hectares"] == hectares(768)
    assert set(apis.sample(the_map, "p.gpkg").map_class) == {"background", "mining"}


@pytest.mark.parametrize(
    ("values", "transform"),
    [
        (lambda m: 255 * m, north_up()),
        (lambda m: m.astype("float32"), north_up()),
        (lambda m: np.stack([200 * m, 0 * m, 50 * m]), north_up()),
        (lambda m: m[::-1], north_up() @ Affine(1, 0, 0, 0, -1, 64)),
        (lambda m: m.T, north_up() @ Affine(0, 1, 0, 1, 0, 0)),
    ],
    ids=["0 and 255", "float", "colour", "south-up", "rotated"],
)
def test_any_mask_or_map(tmp_path, values, transform):
    road = [box(0, 30, 64, 3)]
    truth = mine_scene(tmp_path / "a.tif", road)
    path = write_raster(tmp_path / "mask.tif", values(truth), transform)
    clean = class_raster(tmp_path / "clean.tif", road, (64, 64))
    assert apis.prepare("a.tif", path, "data", split="1:0:0").class_pixels("train") == [3904, 192]
    summary = apis.measure(path, "measured", labels=clean)
    assert summary["disturbed_hectares"] == hectares(192) and summary["scores"][0]["iou"] == 1
    assert apis.measure(clean, "scored", labels=path)["scores"][0]["iou"] == 1
    assert apis.change(clean, path, "changed")["stable_hectares"] == hectares(192)
    assert apis.roads(path, "roads")["length_m"] == pytest.approx(620, abs=20)
    points = apis.sample(path, "p.gpkg")
    assert (points.within(road[0]) == (points.map_class != "background")).all()


@pytest.mark.parametrize("name", ["p.kml", "p.geojson", "p.shp", "p.shp.zip"])
def test_any_vector_format_in_every_role(model_file, tmp_path, name):
    mine_scene(tmp_path / "a.tif", MINE, bands=4)
    layer = write_layer(tmp_path / name, [box(0, 0, 28, 64)], to_crs=4326, name=["东矿"])
    the_map = class_raster(tmp_path / "map.tif", MINE, (64, 64))
    assert apis.prepare("a.tif", layer, "data", split="1:0:0").class_pixels("train")[1] == 28 * 64
    summary = apis.measure(the_map, "a", permits=layer, labels=layer)
    assert summary["outside_permits_hectares"] == hectares(384)
    assert summary["scores"][0]["recall"] == pytest.approx(384 / (28 * 64), abs=1e-4)
    assert summary["permits"][0]["permit"] == "东矿"
    assert apis.measure(the_map, "b", aoi=layer)["disturbed_hectares"] == hectares(384)
    assert apis.measure(layer, "c")["disturbed_hectares"] == hectares(28 * 64)
    (result,) = apis.predict(model_file, "a.tif", "d", mask=layer).scenes
    assert result.summary["unobserved_hectares"] == hectares(28 * 64)


@pytest.mark.slow
@pytest.mark.parametrize(("bands", "dtype"), [(1, "int16"), (10, "float32")])
def test_any_bands_from_prepare_to_predict(tmp_path, bands, dtype):
    images, mines = three_sites(tmp_path, bands=bands, dtype=dtype)
    apis.prepare(images, mines, "data", tile=32)
    model = apis.train(TINY, "data", cfg_options={"train_cfg.max_iters": 60})
    (result,) = apis.predict(model, images / "a.tif", "out", labels=mines).scenes
    assert result.summary["scores"][0]["iou"] > 0.6


def test_a_tile_whose_bands_were_reordered_is_not_reordered_again(tmp_path):
    images, mines = three_sites(tmp_path)
    tile = apis.prepare(images, mines, "data", bands=[3, 2, 1]).tiles[0]
    model = apis.train(TINY, "data")
    apis.predict(model, [images / tile.source, tile.image_path(Path("data"))], "out")
    both = (read_band(f"out/{name}/probability.tif") for name in (tile.source[0], tile.name))
    assert np.array_equal(*both)


@pytest.mark.slow
def test_chinese_names_in_an_ascii_locale(tmp_path):
    def run(*arguments):
        plain = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
        program = (
            "from mmseg_mining.cli import main; import sys\n"
            "for line in sys.argv[1].split(';'): sys.argv[1:] = line.split('|'); main()"
        )
        commands = ";".join("|".join(map(str, command)) for command in arguments)
        result = subprocess.run(
            [sys.executable, "-c", program, commands], env=os.environ | plain, capture_output=True
        )
        assert result.returncode == 0 and b"Traceback" not in result.stderr, result.stderr[-3000:]

    folder = tmp_path / "矿区 一"
    images, mines = three_sites(folder, bands=4)
    scene, data, model = (
        (images / "a.tif").rename(images / "东 矿.tif"),
        folder / "数据",
        folder / "模型",
    )
    run(
        ["prepare", images, "--labels", mines, "--out", data, "--classes", "林地,采坑"],
        ["check", data],
        ["train", TINY, "--data", data, "--work-dir", model],
        ["test", TINY, model / "model.safetensors", "--data", data, "--show-dir", folder / "图"],
        ["predict", model / "model.safetensors", scene, "--out", folder, "--permits", mines],
        ["measure", folder / "东 矿", "--out", folder / "量", "--disturbed", "采坑"],
    )
    assert [entry["name"] for entry in read_summary(folder / "量")["classes"]] == ["林地", "采坑"]
    assert "东 矿.tif" in (folder / "东 矿/report.html").read_text("utf-8")


def test_a_name_in_another_encoding_is_named(tmp_path):
    path = class_raster(tmp_path / "a.tif", MINE).rename(os.fsdecode("矿.tif".encode("gbk")))
    with pytest.raises(InputError, match="not in UTF-8"):
        apis.measure(path, "out")


def test_weights_that_cannot_be_fetched_are_no_random_start(dataset, monkeypatch):
    def offline(*_, **__):
        raise OSError("no connection")

    monkeypatch.setattr("timm.models._builder.load_pretrained", offline)
    with pytest.raises(InputError, match="no connection"):
        apis.train("swdf_quick", dataset)
