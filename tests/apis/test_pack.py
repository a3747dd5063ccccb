"""Checkpoints made into model files, against mmseg's own `inference_model`."""

import shutil
import sys
from pathlib import Path

import mmseg
import numpy as np
import pytest
import torch
from mmengine.model import revert_sync_batchnorm
from mmseg.apis import inference_model, init_model
from PIL import Image

from mmseg_mining import apis
from mmseg_mining.errors import InputError
from mmseg_mining.io.model_file import ModelCard
from mmseg_mining.models.checkpoints import guarded_loading, read_checkpoint, read_weights
from tests.helpers import ROOT, TINY, mmseg_folder, read_band, write_picture, write_raster
from tests.scripts import run

STOCK = str(ROOT / "tests/stock_config.py")
PICTURE = "pictures/img_dir/val/val0.png"


@pytest.fixture(scope="module")
def stock_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stock")
    root = mmseg_folder(folder / "pictures")
    options = {f"{split}_dataloader.dataset.data_root": str(root) for split in ("train", "test")}
    apis.train(STOCK, work_dir=folder, cfg_options=options)
    return folder


@pytest.fixture
def checkpoint(stock_run, tmp_path):
    """As mmseg's own runner would have saved it."""
    shutil.copytree(stock_run / "pictures", tmp_path / "pictures")
    stored = read_checkpoint(stock_run / "iter_40.pth")
    meta = {key: stored["meta"][key] for key in ("iter", "dataset_meta")}
    torch.save({"meta": meta, "state_dict": stored["state_dict"]}, "stock.pth")
    return "stock.pth"


def by_mmseg(config, checkpoint, picture, options=None):
    with guarded_loading():
        model = init_model(apis.load_config(config, options), str(checkpoint), "cpu")
    logits = inference_model(revert_sync_batchnorm(model).eval(), str(picture)).seg_logits.data
    return 100 * logits.softmax(0)[1].numpy()


def by_predict(model, picture, **options):
    (scene,) = apis.predict(model, picture, "out", overwrite=True, **options).scenes
    return read_band(scene.folder / "probability.tif", 2)


def pipeline(*steps, **loader):
    return [{"type": "LoadImageFromFile", **loader}, *steps, {"type": "PackSegInputs"}]


NORMALIZE = {"type": "Normalize", "mean": [100, 110, 120], "std": [50, 60, 70], "to_rgb": True}
UNNORMALISED = {f"model.data_preprocessor.{key}": None for key in ("mean", "std")}
VARIANTS = {
    "usual": {},
    "bgr": {"model.data_preprocessor.bgr_to_rgb": False},
    "pillow": {"test_pipeline": pipeline(imdecode_backend="pillow")},
    "normalised in the pipeline": {"test_pipeline": pipeline(NORMALIZE), **UNNORMALISED},
    "padded": {"model.data_preprocessor.test_cfg": {"size_divisor": 48}},
    "slide": {"model.test_cfg": {"mode": "slide", "crop_size": (32, 32), "stride": (24, 24)}},
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_packed_model_gives_inference_models_probabilities(checkpoint, variant):
    options = VARIANTS[variant]
    model = apis.pack(STOCK, checkpoint, "model.safetensors", cfg_options=options)
    rgb = np.array(Image.open(PICTURE))[:61]  # beside it, mines for a network that takes BGR
    picture = write_picture(Path("odd.png"), np.hstack([rgb[:, 1:-1:2], rgb[:, ::2, ::-1]]))
    expected = by_mmseg(STOCK, checkpoint, picture, options)
    assert np.ptp(expected) > 5
    np.testing.assert_allclose(by_predict(model, picture), expected, atol=0.51)


def test_the_test_pipelines_resizing_becomes_a_zoom(checkpoint):
    resize = {"type": "Resize", "scale": (512, 128), "keep_ratio": True}
    options = {"test_pipeline": pipeline(resize)}
    model = apis.pack(STOCK, checkpoint, "model.safetensors", cfg_options=options)
    card = ModelCard.read(model)
    assert (card.config["data_preprocessor"]["zoom"], card.window) == ([2, 2], 64)
    # OpenCV rounds the resized picture to whole values.
    expected = by_mmseg(STOCK, checkpoint, PICTURE, options)
    np.testing.assert_allclose(by_predict(model, PICTURE), expected, atol=2)


def test_a_pipeline_that_no_model_file_can_hold_is_refused(checkpoint):
    options = {"test_pipeline": pipeline({"type": "AdjustGamma", "gamma": 2.0})}
    with pytest.raises(InputError, match="does more to the values"):
        apis.pack(STOCK, checkpoint, "model.safetensors", cfg_options=options)


def test_a_config_without_the_checkpoints_neck_is_refused(checkpoint):
    stored = read_checkpoint(checkpoint)
    stored["state_dict"]["neck.conv.weight"] = torch.ones(8, 8, 1, 1)
    torch.save(stored, checkpoint)
    with pytest.raises(InputError, match="neck"):
        apis.pack(STOCK, checkpoint, "model.safetensors")


def test_bands_are_found_by_name_and_other_units_are_refused(checkpoint):
    model = apis.pack(STOCK, checkpoint, "model.safetensors")
    card, rgb = ModelCard.read(model), np.moveaxis(np.array(Image.open(PICTURE)), 2, 0)
    assert (card.classes, card.palette[1], card.training["steps"]) == (
        ["forest", "pit"],
        [255, 0, 0],
        40,
    )
    scene = write_raster("bgr.tif", rgb[::-1], names=["B02", "B03", "B04"])
    np.testing.assert_array_equal(by_predict(model, scene), by_predict(model, PICTURE))
    with pytest.raises(InputError, match="other units"):
        by_predict(model, write_raster("wide.tif", rgb.astype("uint16") * 40))


def test_without_its_data_a_model_takes_8_bit_pictures(checkpoint):
    expected = by_mmseg(STOCK, checkpoint, PICTURE)
    Path("pictures").rename("moved")
    with pytest.warns(UserWarning, match="8-bit RGB"):
        model = apis.pack(STOCK, checkpoint, "guessed.safetensors")
    picture = PICTURE.replace("pictures", "moved")
    np.testing.assert_allclose(by_predict(model, picture), expected, atol=0.51)
    with pytest.raises(InputError, match="has values"):
        by_predict(
            model, write_raster("wide.tif", np.random.randint(400, 3000, (3, 40, 40), "uint16"))
        )
    told = ModelCard.read(apis.pack(STOCK, checkpoint, "told.safetensors", data="moved"))
    assert told.imagery.value_range[1] == pytest.approx([70, 149], abs=1)


def test_a_config_with_its_own_dataset_class_ends_with_a_model_file(stock_run, checkpoint):
    model = stock_run / "model.safetensors"
    expected = by_mmseg(STOCK, checkpoint, PICTURE)
    np.testing.assert_allclose(by_predict(model, PICTURE), expected, atol=0.51)
    scores = apis.test(STOCK, model)
    assert scores == apis.test(STOCK, checkpoint) and scores["mIoU"] > 60


@pytest.mark.parametrize("has_card", [True, False])
def test_our_checkpoint_becomes_the_runs_own_model_file(model_file, dataset, has_card):
    stored = read_checkpoint(model_file.with_name("iter_60.pth"))
    meta = {key: stored["meta"][key] for key in ["iter", "seed", *["card"][:has_card]]}
    torch.save({"meta": meta, "state_dict": stored["state_dict"]}, "ours.pth")
    if not has_card:
        with pytest.raises(InputError, match="--data"):
            apis.pack(TINY, "ours.pth", "packed.safetensors")
    packed = apis.pack(TINY, "ours.pth", "packed.safetensors", data=None if has_card else dataset)
    torch.testing.assert_close(read_weights(packed), read_weights(model_file), rtol=0, atol=0)
    own = ModelCard.read(model_file)
    del own.training["calibration"]  # the last validation comes after the last checkpoint
    assert ModelCard.read(packed) == own
    with pytest.raises(InputError, match="exists"):
        apis.pack(TINY, "ours.pth", packed)


def test_predict_says_how_to_pack_a_checkpoint(checkpoint):
    with pytest.raises(InputError, match=r"mmseg-mining pack CONFIG stock\.pth --out"):
        apis.predict(checkpoint, PICTURE, "out")


@pytest.mark.slow
@pytest.mark.parametrize("base", ["segformer_mit-b0", "pspnet_r50-d8"])
def test_from_mmsegs_own_script_to_a_map_in_two_commands(tmp_path, base):
    mmseg_folder(tmp_path / "pictures")
    own = Path(mmseg.__file__).parent / ".mim"
    narrow = "backbone=dict(depth=18), auxiliary_head=None, " if "psp" in base else ""
    head = "in_channels=512, channels=16, " if "psp" in base else ""
    Path("mine.py").write_text(
        f"_base_ = [{str(own / f'configs/_base_/models/{base}.py')!r}]\n"
        + Path(STOCK).read_text().replace("model = dict(", "unused = dict(").replace("40", "16")
        + f"model = dict({narrow}pretrained=None, data_preprocessor=dict(size=(64, 64)), "
        + f"decode_head=dict({head}num_classes=2))\noptim_wrapper['optimizer']['lr'] = 1e-3\n"
    )
    run(
        sys.executable,
        own / "tools/train.py",
        "mine.py",
        "--work-dir",
        "run",
        CUDA_VISIBLE_DEVICES="",
    )
    picture = np.tile(np.array(Image.open(PICTURE)), (2, 3, 1))[:100, :170]
    write_raster("scene.tif", np.moveaxis(picture, 2, 0), photometric="rgb")

    command = sys.executable, "-m", "mmseg_mining"
    packed = run(*command, "pack", "mine.py", "run/iter_16.pth", "--out", "model.safetensors")
    mapped = run(*command, "predict", "model.safetensors", "scene.tif", "--out", "maps")
    assert packed == "Model file: model.safetensors\n" and mapped.startswith("scene.tif: ")
    expected = by_mmseg("mine.py", "run/iter_16.pth", "scene.tif")
    assert np.ptp(expected) > 2
    np.testing.assert_allclose(read_band("maps/scene/probability.tif", 2), expected, atol=0.51)
