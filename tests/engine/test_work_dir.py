"""Training and testing leave the user's files alone."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from mmseg_mining import apis
from mmseg_mining.engine import FiniteLossHook
from mmseg_mining.errors import InputError
from tests.helpers import TINY


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("route", ["load_from", "link", "pretrained", "teacher", "resume"])
def test_an_input_in_the_work_folder_is_never_replaced(model_file, dataset, route):
    before = contents(shutil.copytree(model_file.parent, "run"))
    Path("link.pth").symlink_to("run/iter_30.pth")
    init = {"type": "Pretrained", "checkpoint": "run/iter_60.pth"}
    arguments = {
        "load_from": {"cfg_options": {"load_from": "run/model.safetensors"}},
        "link": {"cfg_options": {"load_from": "link.pth"}},
        "pretrained": {"cfg_options": {"model.backbone.init_cfg": init}},
    }.get(route, {"teacher": "run/model.safetensors", "target": dataset})
    config = "selftrain_quick" if "teacher" in arguments else TINY
    mode = {"resume" if route == "resume" else "overwrite": True}
    with pytest.raises(InputError, match="is an input"):
        apis.train(config, dataset, "run", **mode, **arguments)
    assert contents("run") == before


def test_overwrite_removes_only_what_runs_write(model_file, dataset):
    Path("run").mkdir()
    shutil.copy(model_file.with_name("iter_60.pth"), "run/best_so_far.pth")
    Path("run/iter_final.pth").write_text("mine")
    Path("run/own.py").write_text(f"_base_ = [{TINY!r}]\nload_from = 'run/best_so_far.pth'")
    before = contents("run")
    Path("run/best_mIoU_iter_7.pth").touch()
    apis.train("run/own.py", dataset, "run", overwrite=True)
    assert before.items() <= contents("run").items()
    assert not Path("run/best_mIoU_iter_7.pth").exists()


@pytest.mark.parametrize("option", ["out", "show_dir"])
@pytest.mark.parametrize("folder", ["data/ann_dir/test", "link", "other/ann_dir/test", "drawn"])
def test_predictions_never_replace_masks(model_file, dataset, option, folder):
    for copy in ("data", "other"):
        shutil.copytree(dataset, copy)
    Path("link").symlink_to("data/ann_dir/test")
    Path("drawn").mkdir()
    mask = Path("data/ann_dir/test/c_0_0.png")
    mask.symlink_to(mask.rename(Path("drawn", mask.name).absolute()))
    before = contents(".")
    with pytest.raises(InputError, match=r"a dataset's own files|is an input"):
        apis.test(TINY, model_file, "data", **{option: folder})
    assert contents(".") == before


def test_masks_and_pictures_do_not_replace_each_other(model_file, dataset):
    with pytest.raises(InputError, match="both masks and pictures"):
        apis.test(TINY, model_file, dataset, out="both", show_dir="both")


def test_a_second_run_in_the_folder_is_refused_while_the_first_trains(dataset, monkeypatch):
    def start_another(*_, **__):
        with ThreadPoolExecutor() as pool:
            refusals.append(pool.submit(apis.train, TINY, dataset, "run", resume=True).exception())

    refusals = []
    monkeypatch.setattr(FiniteLossHook, "after_train_iter", start_another)
    assert apis.train(TINY, dataset, "run").exists()
    assert ["being written by another run" in str(error) for error in refusals] == [True, True]
