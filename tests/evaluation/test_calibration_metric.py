import re
from pathlib import Path

import numpy as np
import pytest
import rasterio
import torch
from scipy.special import softmax
from sklearn.calibration import calibration_curve

from mmseg_mining import apis
from mmseg_mining.evaluation.calibration_metric import calibration_error, fit_temperature
from mmseg_mining.io.model_file import ModelCard
from mmseg_mining.io.scene import read_tile
from tests.helpers import TINY


@pytest.fixture
def overconfident():
    """Logits that are 2.5 times those from which their labels were drawn."""
    logits = np.random.normal(0, 1.5, (40_000, 3))
    return 2.5 * logits, (logits + np.random.gumbel(size=logits.shape)).argmax(1)


def test_the_temperature_is_found_again(overconfident):
    logits, truth = overconfident
    assert fit_temperature(logits, truth) == pytest.approx(2.5, rel=0.03)
    assert calibration_error(logits / 2.5, truth) < 1 < 10 < calibration_error(logits, truth)


def test_a_few_wrong_outlines_do_not_make_calibration_worse():
    logits = np.random.normal(0, 4, (40_000, 2))
    truth = (logits + np.random.gumbel(size=logits.shape)).argmax(1)
    logits[:400], truth[:400] = (0, 30), 0
    temperature = fit_temperature(logits, truth)
    assert temperature < 1.2
    assert calibration_error(logits / temperature, truth) <= calibration_error(logits, truth)


def test_the_error_is_the_weighted_gap_of_scikit_learns_curve(overconfident):
    logits, truth = overconfident
    confidence = softmax(logits, 1).max(1)
    right, claimed = calibration_curve(logits.argmax(1) == truth, confidence, n_bins=15)
    counts = np.histogram(confidence, 15, (0, 1))[0]
    expected = np.average(np.abs(right - claimed), weights=counts[counts > 0])
    assert calibration_error(logits, truth) == pytest.approx(100 * expected)


def test_a_run_stores_its_validations_temperature_and_predict_applies_it(model_file, dataset):
    network, card = apis.load_model(model_file)
    fitted, scores = card.training["calibration"], apis.test(TINY, model_file, dataset, split="val")
    assert abs(card.temperature - 1) > 0.05
    assert scores["ECE"] == pytest.approx(fitted["error_before"], abs=0.01)
    log = next(Path("work_dirs").rglob("*.log")).read_text("utf-8")
    assert float(re.search(r"Calibration error: (\S+)", log)[1]) == pytest.approx(
        fitted["error"], abs=0.05
    )
    tile = dataset / "img_dir/test/c_0_0.tif"
    inputs = network.data_preprocessor.as_inputs(torch.from_numpy(read_tile(tile))[None])
    expected = (network.predict(inputs)[0].seg_logits.data / card.temperature).softmax(0)
    with rasterio.open(
        apis.predict(model_file, tile, "out").result.folder / "probability.tif"
    ) as x:
        np.testing.assert_allclose(x.read(), 100 * expected.detach(), atol=0.51)


def test_the_best_weights_get_their_own_steps_temperature(dataset):
    options = {"train_cfg.max_iters": 6, "train_cfg.val_interval": 2}
    options |= {"default_hooks.checkpoint": {"save_best": "OA", "rule": "less"}}
    model = apis.train(TINY, dataset, cfg_options=options)
    before = ModelCard.read(model).training["calibration"]["error_before"]
    assert apis.test(TINY, model, dataset, split="val")["ECE"] == pytest.approx(before, abs=0.01)
