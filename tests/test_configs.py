import pytest
import torch
from mmengine.dataset import pseudo_collate
from mmseg.registry import RUNNERS, TRANSFORMS

from mmseg_mining import apis
from mmseg_mining.datasets import RandomRadiometry
from mmseg_mining.engine import TeacherHook
from mmseg_mining.engine.config import resolve_config
from mmseg_mining.engine.config_files import shipped_configs
from mmseg_mining.errors import InputError
from mmseg_mining.models.loading import declared
from tests.helpers import set_progress

pytestmark = pytest.mark.usefixtures("registered")


def slow_if_full_size(name):
    return pytest.param(name, marks=[] if "quick" in name or "demo" in name else pytest.mark.slow)


@pytest.mark.parametrize("name", [slow_if_full_size(name) for name in shipped_configs()])
def test_every_config_gives_losses_and_predictions(name, dataset, teacher_file):
    shipped = apis.load_config(name)
    assert "mmseg_mining.register" in shipped.custom_imports.imports
    distils = declared(shipped.model, "needs_teacher")
    options = {"log_level": "ERROR"}
    if shipped.model.backbone.get("pretrained"):
        options["model.backbone.pretrained"] = False
    if "crop_size" in shipped.model:
        options["model.crop_size"] = 64
    folders = {"target": dataset if "target" in shipped else None, "data": dataset}
    runner = RUNNERS.build(
        resolve_config(name, options, teacher=teacher_file if distils else None, **folders)
    )
    model, samples = runner.model, runner.train_dataloader.dataset
    if distils:
        next(x for x in runner.hooks if isinstance(x, TeacherHook)).before_train(runner)
    runner.optim_wrapper = runner.build_optim_wrapper(runner.optim_wrapper)
    assert runner.build_param_scheduler(runner.param_schedulers)

    set_progress(0.99)  # past any warm-up
    with torch.no_grad():
        data = model.data_preprocessor(pseudo_collate([samples[0], samples[1]]), True)
        assert 0 < model.parse_losses(model(**data, mode="loss"))[0] < torch.inf
        (predicted,) = model.eval().test_step(pseudo_collate([runner.test_dataloader.dataset[0]]))
    assert predicted.seg_logits.data.shape == (2, 32, 32)


@pytest.mark.parametrize("name", [*shipped_configs(), "stock.py"])
def test_every_config_trains_with_the_default_gain_and_offset_jitter(name, dataset, tmp_path):
    (tmp_path / "stock.py").write_text(
        "_base_ = ['mmseg::upernet/upernet_r50_4xb4-80k_ade20k-512x512.py']"
    )
    cfg = resolve_config(name, data=dataset) if name == "stock.py" else apis.load_config(name)
    (step,) = [x for x in cfg.train_dataloader.dataset.pipeline if x.type == "RandomRadiometry"]
    own = {}
    if name.startswith(("swdf_quick", "upernet_quick", "swdf_dinov2")):
        own = {"band_offset": 1}
    elif name.startswith("mplnet") and name.endswith("quick"):
        own = {"band_offset": 0.1, "band_gain": 0.05}
    jitter, default = TRANSFORMS.build(step), RandomRadiometry(**own)
    for setting in ("brightness", "band_limit", "offset", "band_offset"):
        assert getattr(jitter, setting) == getattr(default, setting) > 0


def test_the_papers_recipe():
    cfg = apis.load_config("swdf_convnextv2_fjmine")
    optimizer = cfg.optim_wrapper.optimizer
    assert (optimizer.type, optimizer.lr, cfg.train_dataloader.batch_size) == ("AdamW", 5e-5, 4)
    assert (cfg.train_cfg.max_iters, cfg.train_cfg.val_interval) == (56_000, 4_000)


@pytest.mark.parametrize("dataset", ["tvrsi", "vaihingen", "potsdam"])
def test_mplnets_stages_fit_each_other_and_have_the_papers_optimiser(dataset):
    teacher, student = (apis.load_config(f"mplnet_{stage}{dataset}") for stage in ("teacher_", ""))
    assert student.model.teacher_channels == teacher.model.backbone.out_channels
    sgd = {"type": "SGD", "lr": 5e-4, "momentum": 0.9, "weight_decay": 1e-4}
    assert teacher.optim_wrapper.optimizer == student.optim_wrapper.optimizer == sgd


def test_the_ablations_are_the_eight_combinations():
    models = [apis.load_config(name).model for name in shipped_configs() if "swdf_ablation" in name]
    rows = {(m.neck.use_wmfe, m.neck.use_dfaf, m.decode_head.use_pmff) for m in models}
    assert len(rows) == len(models) == 8


def test_a_users_config_can_inherit_from_both_packages(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text(
        "_base_ = ['mmseg::_base_/models/fcn_r50-d8.py', 'mmseg_mining::_base_/datasets/folder.py']"
    )
    cfg = apis.load_config(path)
    assert (cfg.model.decode_head.type, cfg.val_evaluator.type) == ("FCNHead", "ConfusionMetric")


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.raises(InputError, match="choose from: swdf_quick"):
        apis.load_config("swdf_quik")
