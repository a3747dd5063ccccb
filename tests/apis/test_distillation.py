"""MPLNet's two stages."""

import copy
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.dataset import pseudo_collate
from mmengine.structures import PixelData
from mmseg.registry import RUNNERS

from mmseg_mining import apis
from mmseg_mining.engine.config import resolve_config
from mmseg_mining.errors import InputError
from mmseg_mining.io.model_file import ModelCard
from mmseg_mining.models.checkpoints import read_weights
from tests.helpers import (
    assert_amp_trains,
    box,
    mine_scene,
    north_up,
    read_band,
    set_progress,
    three_sites,
    tiny_mplnet,
    tiny_student,
    write_raster,
)
from tests.scripts import train_in_two_processes


@pytest.fixture(scope="module")
def runner(dataset, teacher_file, tmp_path_factory):
    """A finished second stage, with the student in memory."""
    options = tiny_student(steps=40) | {"work_dir": str(tmp_path_factory.mktemp("student"))}
    # Forty steps are too few to learn to bear the strong jitter and mixed crops.
    jitter = {"brightness": 0.2, "offset": 0, "band_offset": 0}
    options["train_dataloader.dataset.pipeline.5"] = jitter
    options |= {"model.data_preprocessor.mix": 0, "model.data_preprocessor.blend": 0}
    cfg = resolve_config("mplnet_quick", options, data=dataset, teacher=teacher_file)
    runner = RUNNERS.build(cfg)
    runner.train()
    return runner


def cued_student(steps=2):
    """With feature cues, as the full-size configs have them."""
    return tiny_student(steps) | {"model.cue_rate": 0.5, "model.cue_source": "streams"}


def training_batch(runner):
    return pseudo_collate([runner.train_dataloader.dataset[index] for index in (0, 1)])


def test_the_teachers_weights_and_statistics_do_not_change(runner, teacher_file):
    runner.model.train()
    after = dict(runner.model.teacher.state_dict())
    assert any("running_var" in key for key in after)
    torch.testing.assert_close(after, read_weights(teacher_file), rtol=0, atol=0)
    assert not any(module.training for module in runner.model.teacher.modules())


def test_the_students_output_depends_on_neither_teacher_nor_second_modality(runner):
    def output(model, data):
        return model.eval().test_step(copy.deepcopy(data))[0].seg_logits.data

    data, other = training_batch(runner), copy.deepcopy(runner.model)
    expected = output(runner.model, data)
    for parameter in (
        *other.teacher.parameters(),
        *other.cues.parameters(),
        *other.logit_prompt.parameters(),
    ):
        parameter.data.fill_(torch.nan)
    data["inputs"][0][4:] = -1e4
    assert torch.equal(output(other, data), expected)
    data["inputs"] = [image[:4] for image in data["inputs"]]
    alone, _ = apis.load_model(f"{runner.work_dir}/model.safetensors")
    # Its weights have another memory format, and so round differently.
    torch.testing.assert_close(output(alone, data), expected, rtol=1e-4, atol=1e-4)


def test_the_students_file_is_a_plain_students_and_maps_the_image_alone(runner, dataset, tmp_path):
    path = f"{runner.work_dir}/model.safetensors"
    plain = apis.train("mplnet_plain_quick", dataset, cfg_options=tiny_student())
    assert read_weights(path).keys() == read_weights(plain).keys()
    card = ModelCard.read(path)
    assert card.config == ModelCard.read(plain).config and card.aux is None

    bare = shutil.copytree(dataset, tmp_path / "bare", ignore=shutil.ignore_patterns("aux_dir"))
    checkpoint = f"{runner.work_dir}/iter_40.pth"
    assert (
        apis.test("mplnet_quick", checkpoint, bare, cfg_options=tiny_student())["IoU.mining"] > 70
    )
    mine_scene(tmp_path / "a.tif", [box(12, 20, 32, 24)], bands=4)
    assert (
        5
        < apis.predict(path, tmp_path / "a.tif", "out").scenes[0].summary["disturbed_hectares"]
        < 10
    )


def test_the_distillation_loss(runner):
    set_progress(1)  # the cues have faded
    model = copy.deepcopy(runner.model).eval()
    data = training_batch(runner)
    data["inputs"] = [image[:, :16, :16] for image in data["inputs"]]  # padded to 32
    for sample in data["data_samples"]:
        sample.gt_sem_seg = sample.gt_sem_seg[:16, :16]
    teacher_inputs = model.teacher.data_preprocessor(copy.deepcopy(data))["inputs"]
    data = model.data_preprocessor(data, True)
    q, p = (
        (net(x)[..., :8, :8] / 2).softmax(1)
        for net, x in ((model, data["inputs"]), (model.teacher, teacher_inputs))
    )
    expected = model.distillation_weight * 2**2 * (p * (p / q).log()).sum(1).mean()
    torch.testing.assert_close(
        model(**data, mode="loss")["loss_distil"], expected, rtol=1e-3, atol=1e-5
    )


@pytest.mark.parametrize(
    ("until", "progress", "chance"), [(0.5, 0, 1), (0.5, 0.25, 0.5), (0.5, 0.7, 0), (None, 0.9, 1)]
)
def test_cues_fade_and_every_parameter_gets_a_gradient(runner, until, progress, chance):
    model = copy.deepcopy(runner.model).train()
    model.cue_rate, model.cues_until = 1, until
    set_progress(progress)
    with torch.autocast("cpu", torch.bfloat16):
        losses = model(**model.data_preprocessor(training_batch(runner), True), mode="loss")
    model.parse_losses(losses)[0].backward()
    assert model.cue_chance == chance
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    if chance in (0, 1):
        assert model.cues[2].project.weight.grad.any() == chance


@pytest.mark.slow
def test_both_stages_train_with_two_processes(dataset):
    data, teacher = ("--data", dataset), ("--teacher", "one/model.safetensors")
    train_in_two_processes("mplnet_teacher_quick", "one", *data, options=tiny_mplnet())
    train_in_two_processes("mplnet_quick", "two", *data, *teacher, options=cued_student(steps=4))


def test_what_is_missing_is_named(dataset, teacher_file, model_file, tmp_path):
    apis.prepare(*three_sites(tmp_path, bands=4), "plain")
    with pytest.raises(InputError, match="plain: has no second modality"):
        apis.train("mplnet_teacher_quick", "plain")
    with pytest.raises(InputError, match="plain: has no second modality"):
        apis.train("mplnet_quick", "plain", teacher=teacher_file)
    with pytest.raises(InputError, match="--teacher"):
        apis.train("mplnet_quick", dataset)
    with pytest.raises(InputError, match="not a teacher for MPLNetDistiller"):
        apis.train("mplnet_quick", dataset, teacher=model_file)
    twice = tiny_mplnet() | {"model.backbone.aux_channels": 0, "model.backbone.use_mfm": False}
    teacher = apis.train("mplnet_teacher_quick", "plain", cfg_options=twice)
    assert apis.train("mplnet_quick", "plain", teacher=teacher, cfg_options=tiny_student()).exists()


def test_a_teacher_maps_a_scene_with_further_bands(teacher_file, dataset):
    apis.test("mplnet_teacher_quick", teacher_file, dataset, cfg_options=tiny_mplnet(), out="masks")
    apis.predict(teacher_file, dataset / "img_dir/test/c_0_0.tif", "out")
    np.testing.assert_array_equal(read_band("out/c_0_0/classes.tif"), read_band("masks/c_0_0.png"))


def test_a_teacher_maps_a_scene_with_heights(tmp_path):
    images, mines = three_sites(tmp_path)
    for index, name in enumerate("abc"):
        write_raster(
            tmp_path / f"dsm/{name}.tif",
            np.random.rand(32, 48) + 500,
            north_up(1000 * index, size=20),
        )
    apis.prepare(images, mines, "data", aux=tmp_path / "dsm")
    teacher = apis.train("mplnet_teacher_quick", "data", cfg_options=tiny_mplnet())
    with pytest.raises(InputError, match="--aux: is missing"):
        apis.predict(teacher, images, "out")
    assert not apis.predict(teacher, images, "out", aux=tmp_path / "dsm").failures


@pytest.mark.slow
def test_both_stages_under_amp(dataset, device):
    def stage(config, **flags):
        return lambda folder, options: apis.train(
            config,
            dataset,
            Path(config, folder),
            amp=True,
            device=device,
            cfg_options=options,
            **flags,
        )

    teacher = assert_amp_trains(stage("mplnet_teacher_quick"), tiny_mplnet())
    assert_amp_trains(stage("mplnet_quick", teacher=teacher), cued_student())


def test_mixing_moves_both_modalities_with_their_labels(runner):
    preprocessor, data = copy.deepcopy(runner.model.data_preprocessor), training_batch(runner)
    for index, sample in enumerate(data["data_samples"]):
        data["inputs"][index] = torch.full((len(data["inputs"][index]), 32, 32), 1000.0 * index)
        sample.gt_sem_seg = PixelData(data=torch.full((1, 32, 32), index))
    preprocessor.mix = 1
    mixed = preprocessor(data, True)
    for image, sample, share in zip(
        mixed["inputs"], mixed["data_samples"], (0.25, 0.75), strict=True
    ):
        labels = sample.gt_sem_seg.data
        assert labels.float().mean() == share
        assert (sample.all_bands.data == 1000 * labels).all()
        torch.testing.assert_close(image, preprocessor.normalise(sample.all_bands.data[:4]))


@pytest.mark.parametrize("source", ["fused", "streams"])
def test_what_the_cues_are_made_of(dataset, teacher_file, source):
    options = tiny_student() | {"model.cue_source": source}
    runner = RUNNERS.build(
        resolve_config("mplnet_quick", options, data=dataset, teacher=teacher_file)
    )
    teacher = apis.load_model(teacher_file).network
    runner.model.set_teacher(teacher)
    raw = torch.stack(training_batch(runner)["inputs"][:1])[..., :16, :16].float()
    x = teacher.data_preprocessor.as_inputs(raw)
    backbone = teacher.backbone
    streams = torch.cat([backbone.image_stream(x[:, :4])[1], backbone.aux_stream(x[:, 4:])[1]], 1)
    cue = runner.model._ask_teacher(raw)[0][1]
    torch.testing.assert_close(cue, streams if source == "streams" else backbone(x)[1])
    assert runner.model.cues[1].project.in_channels == cue.shape[1]


def test_half_of_the_samples_are_unlabelled_ground_with_both_modalities(dataset, teacher_file):
    write_raster("far/a.tif", np.random.randint(1000, 1100, (4, 64, 64), "uint16"), north_up(9000))
    aux = ModelCard.read(teacher_file).aux.imagery.bands
    apis.prepare("far", None, "unlabelled", aux_bands=aux, tile=32)
    folders = {"data": dataset, "teacher": teacher_file, "unlabelled": "unlabelled"}
    runner = RUNNERS.build(resolve_config("mplnet_quick", tiny_student(), **folders))
    samples = [runner.train_dataloader.dataset[0] for _ in range(60)]
    bare = [x for x in samples if (x["data_samples"].gt_sem_seg.data == 255).all()]
    assert 18 < len(bare) < 42
    assert all(x["inputs"][4:].min() >= 1000 and x["inputs"][4:].max() <= 1100 for x in bare)

    runner.model.set_teacher(apis.load_model(teacher_file).network)
    losses = runner.model(
        **runner.model.data_preprocessor(pseudo_collate(bare[:2]), True), mode="loss"
    )
    assert losses["decode.loss_ce"] == 0 and losses["loss_distil"] > 0

    apis.prepare("far", None, "one_modality", tile=32)
    with pytest.raises(InputError, match="one_modality: has no second modality"):
        apis.train("mplnet_quick", **folders | {"unlabelled": "one_modality"})
