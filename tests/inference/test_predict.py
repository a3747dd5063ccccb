import csv
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import geopandas as gpd
import numpy as np
import pytest
import rasterio
import rasterio.shutil
from affine import Affine
from rasterio.control import GroundControlPoint
from rio_cogeo import cog_validate

from mmseg_mining import apis
from mmseg_mining.cli import main
from mmseg_mining.errors import InputError
from mmseg_mining.inference.network import Network
from mmseg_mining.io.fitting import choose_bands
from mmseg_mining.io.scene import Scene
from mmseg_mining.io.stored import Imagery
from tests.helpers import (
    ROOT,
    TINY,
    box,
    class_raster,
    hectares,
    mine_scene,
    north_up,
    read_band,
    threshold_model,
    write_layer,
    write_raster,
)
from tests.scripts import run

MINES = [box(20, 20, 48, 40), box(80, 64, 32, 24)]


@pytest.fixture
def scene(tmp_path):
    mine_scene(tmp_path / "in/scene.tif", MINES, (100, 130), bands=4)
    return tmp_path / "in/scene.tif"


@pytest.fixture
def model(tmp_path):
    return threshold_model(tmp_path / "model.safetensors", bands=4)


@pytest.fixture
def predict(model):
    def run_one(scene, out="out", **options):
        (result,) = apis.predict(model, scene, out, **options).scenes
        return read_band(result.folder / "classes.tif"), result

    return run_one


def ground(truth):
    """Four bands like `mine_scene`'s, for any mask."""
    return (np.random.randint(500, 700, (4, *truth.shape)) + 1000 * truth.astype(int)).astype(
        "uint16"
    )


def test_a_scene_becomes_valid_cogs_polygons_and_hectares(predict, tmp_path):
    truth = mine_scene(tmp_path / "wide.tif", MINES, (100, 1100), bands=4)
    classes, result = predict(tmp_path / "wide.tif")
    assert np.array_equal(classes, truth) and result.folder == Path("out/wide")
    for name in ("classes.tif", "probability.tif"):
        assert cog_validate(result.folder / name, strict=True)[0]
        with rasterio.open(result.folder / name) as raster:
            assert (raster.transform, raster.crs, raster.nodata) == (north_up(), "EPSG:32650", 255)
    assert result.summary["disturbed_hectares"] == hectares((classes == 1).sum())
    polygons = gpd.read_file(result.folder / "polygons.gpkg", layer="polygons")
    mean = read_band(result.folder / "probability.tif", 2)[classes == 1].mean() / 100
    assert np.average(polygons.confidence, weights=polygons.hectares) == pytest.approx(
        mean, abs=1e-3
    )


def test_a_road_model_gets_centre_lines():
    roads = np.zeros((96, 200), bool)
    for row in (10, 42, 74):
        roads[row : row + 5] = True
    classes = {"classes": ["background", "road"], "pixel_size": 1.0}
    model = threshold_model("roads.safetensors", bands=4, **classes)
    scene = write_raster("a.tif", ground(roads), north_up(size=1))
    result = apis.predict(model, scene, "out").result
    # Each end stops half a width short of the edge.
    assert result["length_m"] == pytest.approx(3 * (200 - 5), rel=0.01)
    assert "Road network" in result.report.read_text("utf-8")


def test_one_window_is_what_test_scores(model_file, dataset):
    apis.test(TINY, model_file, dataset, out="masks")
    apis.predict(model_file, dataset / "img_dir/test/c_0_0.tif", "out")
    np.testing.assert_array_equal(read_band("out/c_0_0/classes.tif"), read_band("masks/c_0_0.png"))


def test_flip_averaging_turns_with_the_image(model_file):
    network, window = Network(model_file, tta=True), np.random.uniform(500, 1700, (1, 4, 32, 32))
    turned = network(np.rot90(window, 1, (2, 3))[..., ::-1].copy())
    np.testing.assert_allclose(turned, np.rot90(network(window), 1, (2, 3))[..., ::-1], atol=1e-5)
    np.testing.assert_allclose(turned.sum(1), 1, atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "transform", "crs"),
    [
        ((1, 70), north_up(), "EPSG:32650"),
        ((9, 1), north_up(), "EPSG:32650"),
        ((50, 40), north_up() @ Affine.scale(1, -1), "EPSG:32650"),
        ((50, 40), north_up() @ Affine.rotation(30), "EPSG:32650"),
        ((50, 40), Affine.identity(), None),
    ],
)
def test_odd_grids(predict, tmp_path, shape, transform, crs):
    truth = np.random.rand(*shape) < 0.4
    path = write_raster(tmp_path / "a.tif", ground(truth), transform, crs)
    classes, result = predict(path)
    with rasterio.open(result.folder / "classes.tif") as raster:
        assert (raster.shape, raster.transform, raster.crs) == (shape, transform, crs)
    np.testing.assert_array_equal(classes, truth)
    assert (result.summary["disturbed_hectares"] is None) == (crs is None)


def test_control_points_are_kept_and_give_no_hectares(predict, tmp_path):
    gcps = [
        GroundControlPoint(r, c, 117 + c / 1e4, 26 - r / 1e4) for r, c in [(0, 0), (0, 40), (40, 0)]
    ]
    with rasterio.open(
        tmp_path / "a.tif", "w", "GTiff", 40, 40, 4, "EPSG:4326", dtype="uint16", gcps=gcps
    ) as raster:
        raster.write(ground(np.eye(40)))
    _, result = predict(tmp_path / "a.tif")
    with rasterio.open(result.folder / "classes.tif") as raster:
        assert len(raster.gcps[0]) == 3 and result.summary["observed_hectares"] is None


@pytest.mark.parametrize("size", [4, 20])
def test_other_pixel_sizes_are_resampled_and_come_back_on_their_own_grid(predict, tmp_path, size):
    shape, transform = (1000 // size, 1300 // size), north_up(size=size)
    truth = read_band(class_raster(tmp_path / "t.tif", MINES, shape, transform))
    image = np.stack([600 + 1000.0 * truth] * 4)
    image[:, -5:, :7] = np.nan
    classes, result = predict(write_raster(tmp_path / "a.tif", image, transform))
    assert result.summary["origin"]["scenes"][0]["resampled"]
    np.testing.assert_array_equal(classes == 255, np.isnan(image[0]))
    # Interpolation may round off each of the eight corners by a pixel.
    assert (classes != truth)[classes != 255].sum() <= 8


@pytest.mark.parametrize("rows", [37, 100])
def test_nodata_stays_nodata_and_casts_no_halo(predict, tmp_path, rows):
    image = np.random.randint(500, 700, (4, 100, 90)).astype("uint16")
    image[:, :rows] = 0
    classes, _ = predict(write_raster(tmp_path / "a.tif", image))
    assert (classes[:rows] == 255).all() and (classes[rows:] == 0).all()


def test_other_units_are_refused_until_they_are_scaled(predict, scene, tmp_path):
    values = read_band(scene, [1, 2, 3, 4])
    path = write_raster(tmp_path / "a.tif", (values / 1e4 - 0.01).astype("float32"))
    with pytest.raises(
        InputError, match=r"(?s)from 0\.04\d* to 0\.15.*from 500 to 1700.*--scale 10000"
    ):
        predict(path)
    with pytest.raises(InputError, match="once scaled"):
        predict(path, scale=100)
    assert (predict(path, scale=1e4, offset=100)[0] == predict(scene)[0]).all()


def test_an_offset_is_refused(predict, scene, tmp_path):
    path = write_raster(tmp_path / "a.tif", read_band(scene, [1, 2, 3, 4]) + 1000)
    with pytest.raises(InputError, match=r"--offset.-1000"):
        predict(path)
    np.testing.assert_array_equal(predict(path, offset=-1000)[0], predict(scene)[0])


def test_bands_are_matched_or_asked_for(tmp_path):
    def bands(count, names, imagery, chosen=None):
        path = write_raster(tmp_path / "a.tif", np.ones((count, 2, 2), "uint16"), names=names)
        return choose_bands(Scene.open(path), imagery, chosen)[0]

    named = Imagery([3, 2, 1], ["B4", "B3", "B2"], 3, "uint16", [], [], [], None)
    assert bands(4, ["B08", "B04", "B02", "B03"], named) == [2, 4, 3]
    assert bands(3, None, replace(named, band_names=[None] * 3)) == [3, 2, 1]
    assert bands(3, None, replace(named, bands=[1, 2, 3])) == [1, 2, 3]
    assert bands(3, ["green", "red", "blue"], named) == [2, 1, 3]
    assert bands(3, ["green", "red", "blue"], named, [1, 2, 3]) == [1, 2, 3]
    for case in (
        (3, ["red", "green", "nir"], named),
        (3, None, named),
        (5, None, named),
        (3, None, replace(named, source_band_count=10)),
        (3, None, named, [1, 2]),
    ):
        with pytest.raises(InputError, match=r"(?s)takes 3: B4, B3, B2.*--bands"):
            bands(*case)


@pytest.mark.parametrize("kind", ["polygons", "binary", "scl", "listed"])
def test_masked_ground_is_unobserved(predict, scene, tmp_path, kind):
    cloud, options = box(0, 0, 40, 100), {}
    coarse = {"shape": (50, 65), "transform": north_up(size=20), "nodata": 0}
    if kind == "polygons":
        mask = write_layer(tmp_path / "m.geojson", [cloud], to_crs=4326)
    elif kind == "binary":
        mask = class_raster(scene.with_name("m.tif"), [cloud], **coarse)
    else:
        name = "T50_SCL_20m.tif" if kind == "scl" else "fmask.tif"
        mask = class_raster(tmp_path / name, [(box(0, 0, 130, 100), 4), (cloud, 9)], **coarse)
    if kind == "listed":
        with pytest.raises(InputError, match="--mask-values"):
            predict(scene, mask=mask)
        options = {"mask_values": [9]}
    classes, result = predict(scene.parent, mask=mask, **options)
    assert (classes[:, :40] == 255).all() and (classes[:, 40:] != 255).all()
    assert result.summary["unobserved_hectares"] == hectares(4000)


def test_a_rerun_skips_only_what_is_the_same(predict, scene, tmp_path):
    mosaic, permits = tmp_path / "mosaic.vrt", write_layer(tmp_path / "p.gpkg", MINES)
    rasterio.shutil.copy(scene, mosaic, driver="VRT")

    def status(**options):
        return predict(mosaic, permits=permits, **options)[1].status

    assert [status(), status(), status(overlap=4), status()] == [
        "mapped",
        "skipped",
        "mapped",
        "mapped",
    ]
    mine_scene(scene, MINES[:1], (100, 130), bands=4)
    assert [status(), status()] == ["mapped", "skipped"]
    write_layer(permits, MINES[:1])
    assert status() == "mapped"
    (tmp_path / "out/mosaic/report.html").unlink()
    assert status() == "mapped"
    write_layer(tmp_path / "out/mosaic/polygons.gpkg", MINES, layer="polygons")
    assert status() == "skipped"
    with pytest.raises(InputError, match="was edited"):
        status(overlap=4)


def test_measuring_again_in_place_keeps_the_rasters_and_the_origin(predict, scene):
    _, result = predict(scene)
    summary = apis.measure(result.folder, result.folder, min_area=10)
    assert summary["origin"] == result.summary["origin"] and summary["classes"][1]["polygons"] == 1
    assert set(summary["files"]) == set(result.summary["files"])


@pytest.fixture
def batch(tmp_path):
    """Two scenes of one name that overlap across a mine, and a third that only touches."""
    mines = [box(40, 20, 136, 40)]
    for name, col in {"2023/a": 0, "2024/a": 64, "b": 160}.items():
        mine_scene(tmp_path / f"in/{name}.tif", mines, (96, 96), col=col, bands=4)
    return tmp_path / "in"


def test_a_batch_counts_overlapping_ground_once(model, batch, tmp_path):
    permits = write_layer(tmp_path / "p.gpkg", [box(0, 0, 128, 96)])
    prediction = apis.predict(model, batch, batch / "out", permits=permits)
    combined = prediction.combined
    assert combined["observed_hectares"] == hectares(96 * 256)
    assert combined["disturbed_hectares"] == hectares(136 * 40)
    assert combined["outside_permits_hectares"] == hectares(48 * 40)
    assert len(gpd.read_file(batch / "out/polygons.gpkg", layer="polygons")) == 1

    again = apis.predict(model, batch, batch / "out", permits=permits)
    assert [(r.folder, r.status) for r in again.scenes] == [
        (r.folder, "skipped") for r in prediction.scenes
    ]
    (alone,) = apis.predict(model, batch / "2024", batch / "out", permits=permits).scenes
    assert (alone.folder, alone.status) == (prediction.scenes[1].folder, "skipped")


def test_a_bad_scene_fails_the_exit_status_but_not_the_batch(model, batch, capsys):
    (batch / "a_broken.tif").write_text("not an image")
    with pytest.raises(SystemExit, match=r"1 of 4 scenes failed.*a_broken\.tif"):
        main(["predict", str(model), str(batch), "--out", "out"])
    assert "cannot be read as a raster" in capsys.readouterr().err
    with Path("out/scenes.csv").open(encoding="utf-8-sig") as file:
        assert [row["status"] for row in csv.DictReader(file)] == ["done", "done", "failed", "done"]
    assert not Path("out/a_broken").exists()


@pytest.mark.slow
def test_torchrun_shares_the_scenes_out(model, batch):
    log = run(ROOT / "tools/dist_predict.sh", model, 2, batch, "--out", "out")
    assert log.count("report.html") == 4 and "already done" not in log
    alone = apis.predict(model, batch, "out")
    assert {result.status for result in alone.scenes} == {"skipped"}
    assert alone.combined["observed_hectares"] == hectares(96 * 256)


@pytest.mark.slow
def test_a_killed_job_leaves_nothing_under_a_final_name(predict, model, tmp_path):
    path = tmp_path / "big.tif"
    mine_scene(path, MINES, (2000, 2000), bands=4)
    command = [sys.executable, "-m", "mmseg_mining", "predict", model, path, "--out", "out"]
    with subprocess.Popen(command) as job:
        while job.poll() is None and not list(tmp_path.glob("out/.*/draft*")):
            time.sleep(0.02)
        job.kill()
    assert {entry.name[0] for entry in Path("out").iterdir()} == {"."}
    mine_scene(path, MINES, bands=4)
    assert predict(path)[1].status == "mapped" and [
        entry.name for entry in Path("out").iterdir()
    ] == ["big"]


@pytest.mark.skipif(not shutil.which("ogrinfo"), reason="GDAL's programs are not installed")
def test_gdals_own_programs_accept_the_results(predict, scene):
    folder = predict(scene)[1].folder
    assert "LAYOUT=COG" in run("gdalinfo", folder / "classes.tif")
    assert "Feature Count: 2" in run("ogrinfo", "-so", folder / "polygons.gpkg", "polygons")
