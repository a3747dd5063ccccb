"""mmseg's own inference API, on this package's configs, checkpoints and model files."""

import json
from pathlib import Path

import mmcv
import numpy as np
import pytest
from mmseg.apis import MMSegInferencer, inference_model, init_model
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import mmseg_mining.register  # noqa: F401
from mmseg_mining import apis
from mmseg_mining.errors import InputError
from tests.helpers import TINY, mmseg_folder, read_band, write_raster


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rgb")
    apis.convert("mmseg", mmseg_folder(folder / "pictures"), folder / "data", classes=["a", "pit"])
    options = {"train_cfg.max_iters": 40, "train_dataloader.batch_size": 6}
    apis.train(TINY, folder / "data", folder, cfg_options=options)
    return folder


@pytest.fixture
def picture(run):
    return str(run / "pictures/img_dir/val/val0.png")


@pytest.fixture
def expected(run, picture):
    apis.predict(run / "model.safetensors", picture, "out")
    classes = read_band("out/val0/classes.tif")
    assert 0.05 < classes.mean() < 0.4
    return classes


@pytest.mark.parametrize("weights", ["model.safetensors", "iter_40.pth"])
@pytest.mark.parametrize("config", ["shipped", "saved", "card"])
def test_files_and_bgr_arrays_give_predicts_map(run, picture, expected, config, weights):
    config = {
        "shipped": lambda: TINY,
        "saved": lambda: str(run / "tiny_config.py"),
        "card": lambda: apis.load_config(run / "model.safetensors"),
    }[config]
    model = init_model(config(), str(run / weights), "cpu")
    inferencer = MMSegInferencer(config(), str(run / weights), device="cpu")
    for given in (picture, mmcv.imread(picture), picture):
        np.testing.assert_array_equal(inference_model(model, given).pred_sem_seg.data[0], expected)
        np.testing.assert_array_equal(inferencer(given)["predictions"], expected)
    for own in (model, inferencer.model):
        assert list(own.dataset_meta["classes"]) == ["a", "pit"]


def test_the_inferencer_needs_only_the_model_file(run, picture, expected):
    inferencer = MMSegInferencer(None, str(run / "model.safetensors"), device="cpu")
    np.testing.assert_array_equal(inferencer(picture, out_dir="drawn")["predictions"], expected)
    assert Path("drawn/vis/val0.png").exists()


def test_a_scenes_bands_are_found_as_predict_finds_them(run, picture, expected):
    blue, green, red = np.moveaxis(mmcv.imread(picture), 2, 0)
    scene = write_raster("a.tif", np.stack([blue, green, red, red]), names=["B2", "B3", "B4", "B8"])
    model = init_model(str(run / "tiny_config.py"), str(run / "model.safetensors"), "cpu")
    np.testing.assert_array_equal(inference_model(model, str(scene)).pred_sem_seg.data[0], expected)


@pytest.mark.parametrize("change", [{"decode_head.num_classes": 3}, {"neck.use_wmfe": False}])
def test_weights_that_do_not_fit_give_no_map(run, picture, change):
    options = {f"model.{key}": value for key, value in change.items()}
    model = init_model(TINY, str(run / "model.safetensors"), "cpu", options)
    for _ in range(2):
        with pytest.raises(InputError, match=r"(?s)do not fit the config.*load_config"):
            inference_model(model, picture)


def test_a_band_name_cannot_become_code(run, picture):
    with safe_open(run / "model.safetensors", "numpy") as file:
        metadata = file.metadata()
    name = "{{$UNSET_NAME:'+str(open('ran','w'))+'}}"
    metadata["band_names"] = json.dumps([name, '"', "{{{ fileDirname }}}"])
    save_file(load_file(run / "model.safetensors"), "odd.safetensors", metadata)
    inferencer = MMSegInferencer(None, "odd.safetensors", device="cpu")
    assert inferencer.cfg.test_pipeline[0].imagery.band_names == json.loads(metadata["band_names"])
    assert not Path("ran").exists()


def test_a_model_file_is_scored_whatever_its_config_has_become(run):
    model, data = run / "model.safetensors", run / "data"
    scores = apis.test(TINY, model, data, split="val")
    assert apis.test("mplnet_plain_quick", model, data, split="val") == scores
