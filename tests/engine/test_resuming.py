"""Resuming, the best weights, and what the model file records of the run."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from mmseg_mining import apis
from mmseg_mining.cli import main
from mmseg_mining.errors import InputError
from mmseg_mining.evaluation import ConfusionMetric
from mmseg_mining.io.model_file import ModelCard
from mmseg_mining.models.checkpoints import read_checkpoint, read_weights
from tests.helpers import TINY

pytestmark = pytest.mark.slow

LR, STEPS = "optim_wrapper.optimizer.lr", "train_cfg.max_iters"
EPOCHS = {"_delete_": True, "type": "EpochBasedTrainLoop", "max_epochs": 2, "val_interval": 9}


def train(dataset, options, folder="run"):
    model = apis.train(TINY, dataset, folder, resume=True, cfg_options=options)
    return ModelCard.read(model).training


def logged_rates(folder="run"):
    """The rate of each step, from the latest run that took it."""
    logs = sorted(Path(folder).glob("*/vis_data/scalars.json"))
    rows = [json.loads(line) for log in logs for line in log.read_text().splitlines()]
    return {row["iter"]: row["base_lr"] for row in rows if "base_lr" in row}


@pytest.fixture
def halfway(model_file, tmp_path):
    """A run at step 30 of 60, with a rate of 0.03."""
    (tmp_path / "run").mkdir()
    return shutil.copy(model_file.with_name("iter_30.pth"), tmp_path / "run")


@pytest.mark.parametrize(("steps", "rate"), [(34, 0.03), (33, 0.002)])
def test_fewer_steps_and_another_rate(halfway, dataset, steps, rate):
    train(dataset, {STEPS: steps, LR: rate, "optim_wrapper.optimizer.betas": (0.8, 0.9)})
    expected = {n: rate * (steps - n) / (steps - 1) for n in range(31, steps + 1)}
    assert logged_rates() == pytest.approx(expected)
    optimizer = read_checkpoint(f"run/iter_{steps}.pth")["optimizer"]
    assert optimizer["param_groups"][0]["betas"] == (0.8, 0.9)
    assert optimizer["state"][0]["step"] == steps


def test_more_steps_after_the_rate_reached_zero(dataset):
    schedule = [
        {"type": "LinearLR", "start_factor": 0.2, "end": 5, "by_epoch": False},
        {"type": "PolyLR", "by_epoch": False},
    ]
    for steps in (2, 7):
        train(dataset, {STEPS: steps, "param_scheduler": schedule})
    expected = [0.03 * min(n / 5, 1) * (7 - n) / 6 for n in range(3, 8)]
    assert [logged_rates()[n] for n in range(3, 8)] == pytest.approx(expected)


@pytest.mark.parametrize("saves_by_epoch", [True, False])
def test_more_epochs(dataset, saves_by_epoch):
    options = {"train_cfg": EPOCHS, "param_scheduler": [{"type": "PolyLR"}]}
    options |= {
        "default_hooks.checkpoint.by_epoch": saves_by_epoch,
        "train_dataloader.batch_size": 3,
    }
    length = train(dataset, options)["steps"] // 2
    assert (
        train(dataset, options | {"train_cfg": EPOCHS | {"max_epochs": 5}})["steps"] == 5 * length
    )
    rates = [logged_rates()[epoch * length] for epoch in (3, 4, 5)]
    assert rates == pytest.approx([0.015, 0.0075, 0])


def test_cuts_on_a_plateau_carry_over_to_a_new_rate(dataset):
    plateau = {"type": "ReduceOnPlateauLR", "monitor": "mIoU", "rule": "greater", "end": 99}
    plateau |= {"patience": 0, "factor": 0.5, "threshold": 1e3, "threshold_rule": "abs"}
    options = {"param_scheduler": [plateau], "train_cfg.val_interval": 1}
    train(dataset, options | {STEPS: 3})  # cut after step 2, and saved before the cut after 3
    train(dataset, options | {STEPS: 4, LR: 0.01})
    assert [logged_rates()[n] for n in (2, 3, 4)] == pytest.approx([0.03, 0.015, 0.005])


def test_what_cannot_be_resumed_is_refused(halfway, dataset):
    with pytest.raises(InputError, match="at step 30 already, and the run is to end at 20"):
        train(dataset, {STEPS: 20})
    with pytest.raises(InputError, match="at step 30 already"):
        train(dataset, {STEPS: 30, "load_from": halfway}, "other")
    sgd = {"_delete_": True, "type": "SGD", "lr": 0.1}
    with pytest.raises(InputError, match="another optimiser"):
        train(dataset, {STEPS: 31, "optim_wrapper.optimizer": sgd})
    assert not list(Path().rglob("*.safetensors"))


@pytest.mark.parametrize("save_best", ["IoU.mining", "[IoU.mining,mIoU]"])
def test_the_model_file_has_the_best_weights_and_says_so(dataset, monkeypatch, capsys, save_best):
    def run(steps):
        options = [f"{STEPS}={steps}", "train_cfg.val_interval=1", "param_scheduler=None"]
        options += [f"default_hooks.checkpoint.{x}" for x in ("interval=1", "max_keep_ckpts=9")]
        options += [f"default_hooks.checkpoint.save_best={save_best}"]
        folders = ["--data", str(dataset), "--work-dir", "run"]
        main(["train", TINY, *folders, "--resume", "--cfg-options", *options])
        return ModelCard.read(Path("run/model.safetensors")).training["best"]

    def has_weights_of(step):
        kept, all_parts = (
            read_weights("run/model.safetensors"),
            read_weights(f"run/iter_{step}.pth"),
        )
        return all(torch.equal(value, all_parts[key]) for key, value in kept.items())

    scores = iter([10, 30, 20, 25, 40, 35])
    monkeypatch.setattr(
        ConfusionMetric, "compute_metrics", lambda *_: {"IoU.mining": next(scores), "mIoU": 1}
    )
    for steps, score, step in ((3, 30, 2), (4, 30, 2), (6, 40, 5)):
        assert run(steps) == {"metric": "IoU.mining", "score": score, "step": step}
        assert has_weights_of(step) and not has_weights_of(steps)
        said = capsys.readouterr().out
        assert said.count(f"the best weights: IoU.mining was {score}.00 at step {step}") == 2


def test_save_best_needs_a_score_that_exists(dataset):
    with pytest.raises(InputError, match=r"save_best=mDice: is not a score.\n.*mIoU"):
        train(dataset, {"default_hooks.checkpoint.save_best": "mDice"})


def jittered(steps, **settings):
    pipeline = apis.load_config(TINY).train_dataloader.dataset.pipeline
    pipeline.insert(2, {"type": "RandomRadiometry", **settings})
    return {STEPS: steps, "train_dataloader.dataset.pipeline": pipeline}


def test_the_card_records_the_least_jitter_of_the_run(dataset, model_file):
    assert "jitter" not in ModelCard.read(model_file).training
    first = train(dataset, jittered(1, brightness=0.5, offset=3))
    assert first["jitter"] == {"gain": 1.5, "offset": 3}
    for steps, settings in ((2, {"brightness": 2, "offset": 1}), (3, {"brightness": 2})):
        assert train(dataset, jittered(steps, **settings))["jitter"] == {"gain": 1.5, "offset": 1}


def test_a_checkpoint_that_records_no_jitter_resumes_and_claims_none(halfway, dataset):
    checkpoint = read_checkpoint(halfway, trust=True)
    del checkpoint["meta"]["jitter"]
    torch.save(checkpoint, halfway)
    assert "jitter" not in train(dataset, jittered(31))
    assert "jitter" in train(dataset, jittered(1), "fresh")
