import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import bootstrap
from sklearn.metrics import jaccard_score

from mmseg_mining import apis
from mmseg_mining.errors import InputError
from mmseg_mining.evaluation.comparison import Run, summarise
from mmseg_mining.io.dataset_folder import Manifest, read_mask
from mmseg_mining.io.model_file import ModelCard, write_model_file
from mmseg_mining.models.checkpoints import read_weights
from mmseg_mining.preparation.folds import assign_folds, write_fold
from tests.helpers import TINY, box, mine_scene, read_tile, three_sites, tiny_mplnet, write_layer

pytestmark = pytest.mark.slow


def write_config(name, text):
    Path(name).write_text(f"_base_ = [{TINY!r}]\n{text}")
    return name


def test_seeds_and_folds_make_one_table_and_are_not_run_twice(dataset):
    configs = [write_config("=a|b.py", "model = dict(neck=dict(use_wmfe=False))"), TINY]
    started, options = [], {"folds": 2, "cfg_options": {"train_cfg.max_iters": 25}}
    apis.compare(configs[:1], dataset, "out", seeds=[1], **options)
    result = apis.compare(configs, dataset, "out", seeds=[0, 1], on_run=started.append, **options)
    assert len(started) == 6 and Path("out/=a|b/fold0_seed1") not in started

    by_seed = []
    for seed in (0, 1):
        truth, predicted = [], []
        for fold in Path("out/folds").iterdir():
            held_out = {tile.site for tile in Manifest.read(fold).tiles_of("test")}
            model = f"out/tiny_config/fold{assign_folds(dataset, 2).index(held_out)}_seed{seed}"
            apis.test(TINY, f"{model}/model.safetensors", fold, out="masks")
            for tile in Manifest.read(fold).tiles_of("test"):
                truth += [*read_mask(tile.mask_path(fold)).flat]
                predicted += [*read_mask(Path(f"masks/{tile.name}.png")).flat]
        by_seed.append(100 * jaccard_score(truth, predicted))
    first, second = result.rows
    assert len(truth) == 3 * 64 * 96 and second["IoU"] > 0
    assert second["IoU"] == pytest.approx(np.mean(by_seed), abs=0.01)
    assert second["IoU_sd_seeds"] == pytest.approx(np.std(by_seed, ddof=1), abs=0.01)
    assert second["gain_low"] <= second["gain"] <= second["gain_high"] and first["gain"] is None
    assert second["gflop"] > first["gflop"] and second["parameters_m"] > first["parameters_m"]

    with Path("out/comparison.csv").open(encoding="utf-8-sig") as file:
        assert [row["config"] for row in csv.DictReader(file)] == ["'=a|b", "tiny_config"]
    assert r"| =a\|b |" in Path("out/comparison.md").read_text() and "3 sites" in result.markdown
    assert Path("out/comparison.png").stat().st_size > 5000
    with pytest.raises(InputError, match="other data or settings"):
        apis.compare(configs, dataset, "out", folds=2)


def test_a_student_learns_from_the_teacher_before_it(dataset):
    Path("student.py").write_text(
        "_base_ = ['mmseg_mining::mplnet_quick']\n"
        "model = dict(decode_head=dict(in_channels=[32, 32, 48, 192, 96]))"
    )
    with pytest.raises(InputError, match="teacher config before"):
        apis.compare(["student.py", "mplnet_teacher_quick"], dataset, "out")
    configs = ["mplnet_teacher_quick", "student.py"]
    options = tiny_mplnet() | {"unlabelled": str(dataset)}
    assert (
        "6 tiles" in apis.compare(configs, dataset, "out", seeds=[3], cfg_options=options).markdown
    )
    as_run = Path("out/student/seed3/student.py").read_text("utf-8")
    assert "mplnet_teacher_quick/seed3" in as_run and "PartlyLabelledDataset" in as_run
    shutil.rmtree("out/mplnet_teacher_quick")
    Path("mplnet_teacher_quick.py").write_text(
        "_base_ = ['mmseg_mining::mplnet_teacher_quick']\n"
        "model = dict(backbone=dict(use_mfm=False))"
    )
    configs[0], options = "mplnet_teacher_quick.py", options | {"log_level": "WARNING"}
    with pytest.raises(InputError, match=r"student.seed3: holds a run of other"):
        apis.compare(configs, dataset, "out", seeds=[3], cfg_options=options)


def test_load_from_fine_tunes_each_run(model_file, dataset):
    start = shutil.copy(model_file.with_name("iter_60.pth"), "start.pth")
    options = {"load_from": start, "optim_wrapper.optimizer.lr": 1e-4}
    apis.compare([TINY], dataset, "out", seeds=[0], cfg_options=options)
    model, key = Path("out/tiny_config/seed0/model.safetensors"), "decode_head.conv_seg.weight"
    # Adam's first step moves a weight by the rate, and the schedule's second has a rate of 0.
    moved = (read_weights(model)[key] - read_weights(start)[key]).abs().max()
    assert moved == pytest.approx(1e-4, rel=0.1) and ModelCard.read(model).training["steps"] == 2
    shutil.copy(model_file.with_name("iter_30.pth"), start)
    with pytest.raises(InputError, match="other data or settings"):
        apis.compare([TINY], dataset, "out", seeds=[0], cfg_options=options)


def test_new_runs_do_not_join_those_of_unrecorded_jitter(dataset):
    jitter = "_base_.train_dataloader.dataset.pipeline.insert(2, dict(type='RandomRadiometry'))"
    configs = [write_config("jittered.py", jitter)]
    rows = apis.compare(configs, dataset, "out", seeds=[0]).rows
    model = Path("out/jittered/seed0/model.safetensors")
    weights = {key: value.numpy().copy() for key, value in read_weights(model).items()}
    write_model_file(model, weights, replace(ModelCard.read(model), training={"steps": 2}))
    assert apis.compare(configs, dataset, "out", seeds=[0]).rows == rows
    with pytest.raises(InputError, match="seed0: holds a run of other"):
        apis.compare(configs, dataset, "out", seeds=[0, 1])


def test_the_interval_is_scipys_paired_bootstrap_over_sites():
    random = np.random.default_rng(0)
    first = random.integers(1, 1000, (12, 2, 2))
    second = first + random.integers(0, 200, (12, 1, 1)) * [[0, 0], [0, 1]]
    runs = {
        name: [Run(0, 0, {f"{i}{half}": m for i, m in enumerate(own) for half in "ab"}, {}, 1, 1)]
        for name, own in (("first", first), ("second", second))
    }
    row = summarise(runs, {tile: tile[:-1] for tile in runs["first"][0].counts}, [1])[1]

    def gain(sites):
        before, after = (own[sites].sum(0).ravel() for own in (first, second))
        return 100 * (after[3] / after[1:].sum() - before[3] / before[1:].sum())

    interval = bootstrap([np.arange(12)], gain, method="percentile", random_state=1)
    assert row["gain"] == pytest.approx(gain(np.arange(12)), abs=0.01)
    assert (row["gain_low"], row["gain_high"]) == pytest.approx(
        tuple(interval.confidence_interval), abs=0.2
    )
    json.dumps(row, allow_nan=False)


def test_a_fold_scores_each_pixel_once_and_takes_no_statistics_from_its_test_sites(tmp_path):
    mines = [box(1000 * index + 5, 5, 10 * index + 10, 30) for index in range(3)]
    for index in range(3):
        mine_scene(tmp_path / f"images/{index}.tif", mines, (50, 45), col=1000 * index)
    apis.prepare("images", write_layer(tmp_path / "m.gpkg", mines), "data", tile=32, split="1:0:0")
    assert sorted(map(sorted, assign_folds(Path("data"), 3))) == [["0"], ["1"], ["2"]]
    write_fold(Path("data"), {"2"}, Path("fold"))
    fold = Manifest.read(Path("fold"))
    assert fold.class_pixels("test") == [50 * 45 - 900, 900]
    assert fold.imagery.mean[0] == pytest.approx(599.5 + 1000 * 900 / 4500, abs=3)
    assert read_tile(Path("fold"), fold.tiles[0])[0].shape == (3, 32, 32)
    assert not apis.check("fold").problems
    with pytest.raises(InputError, match="3 site"):
        assign_folds(Path("data"), 4)


def test_a_config_that_does_not_adapt_still_meets_the_targets_units_and_pixels(dataset, tmp_path):
    apis.prepare(*three_sites(tmp_path, bands=4), "fine", pixel_size=5, tile=64)
    with pytest.raises(InputError, match="pixels of 10 m against 5 m"):
        apis.test(TINY, apis.train(TINY, dataset), "fine")
    apis.compare([TINY], dataset, "out", seeds=[0], target="fine")
    assert apis.load_model("out/tiny_config/seed0/model.safetensors")[1].imagery.pixel_size == 5


def test_a_config_that_cannot_use_the_data_is_refused_before_any_trains(tmp_path):
    apis.prepare(*three_sites(tmp_path), "data")
    with pytest.raises(InputError, match="no second modality"):
        apis.compare([TINY, "mplnet_teacher_quick"], "data", "out")
    assert not Path("out").exists()
