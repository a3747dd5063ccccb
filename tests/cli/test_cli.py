import inspect
import subprocess
import sys

import pytest

from mmseg_mining import apis
from mmseg_mining.analysis.options import MeasureOptions
from mmseg_mining.analysis.roads import RoadOptions
from mmseg_mining.cli import build_parser, main
from tests.helpers import TINY, three_sites


def test_every_option_reaches_its_function():
    commands = build_parser()._subparsers._group_actions[0].choices
    for name, parser in commands.items():
        options = {action.dest for action in parser._actions} - {"help", "local_rank"}
        parameters = set(inspect.signature(getattr(apis, name)).parameters) - {
            "on_scene",
            "on_run",
            "evaluator",
        }
        if "options" in parameters:
            parameters ^= {
                "options",
                *inspect.signature(RoadOptions if name == "roads" else MeasureOptions).parameters,
            }
        assert options == parameters, name


def test_prepare_prints_the_splits_and_needs_no_torch(tmp_path):
    images, mines = three_sites(tmp_path)
    program = "import sys, mmseg_mining.cli as c; c.main(); assert 'torch' not in sys.modules"
    command = [sys.executable, "-c", program, "prepare", images, "--labels", mines, "--out", "data"]
    assert subprocess.check_output(command, text=True).count("mining 12.5 %") == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["prepare", "none", "--labels", "x.gpkg", "--out", "o"], "none: does not exist"),
        (["convert", "fjmine", "none", "--out", "o"], "none"),
        (["train", TINY, "--data", "none"], "none: does not exist"),
        (["train", "swdf_convnextv2_fjmine"], "data/fjmine: does not exist"),
    ],
)
def test_bad_input_ends_with_a_message(arguments, message):
    with pytest.raises(SystemExit, match=f"^error: .*{message}.*\n."):
        main(arguments)


def test_train_then_test(dataset, capsys):
    options = ["--data", str(dataset), "--cfg-options", "train_cfg.max_iters=1", "log_level=ERROR"]
    main(["train", TINY, *options])
    main(["test", TINY, "work_dirs/tiny_config/model.safetensors", *options])
    assert "IoU.mining: " in capsys.readouterr().out.splitlines()[-1]
