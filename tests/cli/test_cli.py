import inspect
import re
import shlex
import subprocess
import sys
from pathlib import Path

import geopandas as gpd
import pytest

from mmseg_mining import apis
from mmseg_mining.cli import build_parser, main
from tests.helpers import (
    ROOT,
    TINY,
    box,
    class_raster,
    mine_scene,
    north_up,
    three_sites,
    threshold_model,
    write_layer,
)
from tests.preparation.test_tiled_benchmarks import download

COMMANDS = build_parser()._subparsers._group_actions[0].choices
PYTHON_ONLY = {"on_scene", "on_run", "on_plan", "evaluator"}


def documented_commands():
    """The arguments of each line in the manual that runs a command or its script."""
    line = re.compile(r"^(?:\S+=\S+ )?(?:mmseg-mining |python tools/(?=train|test))(.+)$", re.M)
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        for block in re.findall(r"```sh\n(.*?)```", page.read_text("utf-8"), re.S):
            for text in line.findall(block.replace("\\\n", "")):
                command, *arguments = shlex.split(text, comments=True)
                yield pytest.param([command.removesuffix(".py"), *arguments], id=page.stem)


@pytest.fixture
def printed(capsys):
    def run(*arguments):
        capsys.readouterr()
        main(list(map(str, arguments)))
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_reaches_its_function(name):
    options = {action.dest for action in COMMANDS[name]._actions} - {"help", "local_rank"}
    assert options == inspect.signature(getattr(apis, name)).parameters.keys() - PYTHON_ONLY


@pytest.mark.parametrize("arguments", list(documented_commands()))
def test_every_command_line_in_the_manual_binds_to_its_function(arguments):
    from mmseg_mining.engine.config_files import shipped_configs

    options = vars(build_parser().parse_args(arguments))
    function, _ = getattr(apis, options.pop("command")), options.pop("report")
    inspect.signature(function).bind(**options)
    for config in options.get("configs", [options.get("config")]):
        assert not re.fullmatch(r"[a-z0-9_]+", config or "") or config in shipped_configs()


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


def test_convert_and_check(printed, tmp_path):
    download(tmp_path / "fjmine", "{split}/images/{n}.png", "{split}/labels/{n}.png", size=64)
    assert "train " in printed("convert", "fjmine", "fjmine", "--out", "converted")
    images, mines = three_sites(tmp_path)
    printed("prepare", images, "--labels", mines, "--out", "data")
    assert printed("check", "data").endswith("contact_sheet.png\nNo problems found.\n")


def test_train_test_and_compare(printed, dataset):
    options = "--data", dataset, "--cfg-options", "train_cfg.max_iters=1", "log_level=ERROR"
    model = Path("work_dirs/tiny_config/model.safetensors")
    assert printed("train", TINY, *options).endswith(f"Model file: {model}\n")
    score = re.search(r"OA: (\S+)", printed("test", TINY, model, *options))[1]
    table = printed("compare", TINY, "--seeds", 0, "--out", "compared", *options)
    assert "| tiny_config | " in table and f" | {score} | " in table


def test_predict_export_and_explain(printed):
    pytest.importorskip("onnx")
    model = threshold_model("model.safetensors")
    mine_scene("scene.tif", [box(10, 10, 30, 20)])
    permits = write_layer("permits.gpkg", [box(0, 0, 20, 64)])
    assert "model.onnx: within" in printed("export", model)
    for file, out in ((model, "torch"), ("model.onnx", "onnx")):
        assert printed("predict", file, "scene.tif", "--permits", permits, "--out", out).startswith(
            "scene.tif: 6.00 ha disturbed, 4.00 ha outside permits, 40.99 ha observed"
        )
    assert "why.png" in printed("explain", model, "scene.tif", "--out", "why.png")
    assert Path("why.png").read_bytes().startswith(b"\x89PNG")


def test_measure_change_and_roads(printed):
    class_raster("2024.tif", [box(10, 10, 30, 20)])
    class_raster("2025.tif", [box(10, 10, 30, 30)])
    measured = printed("measure", "2024.tif", "--out", "measured")
    assert "2024.tif: 6.00 ha disturbed" in measured
    assert measured.endswith(f"{Path('measured/report.html')}\n")
    changed = printed("change", "2024.tif", "2025.tif", "--out", "changed")
    assert "3.00 ha gained, 0.00 ha lost, 6.00 ha stable" in changed
    class_raster("road.tif", [box(0, 4, 10, 0.5)], transform=north_up(size=1))
    length = re.match(r"road.tif: (\d+) m of road", printed("roads", "road.tif", "--out", "roads"))
    assert int(length[1]) == pytest.approx(100 - 5, abs=1)  # each end stops half a width short


def test_sample_and_estimate(printed):
    class_raster("map.tif", [box(0, 0, 50, 100)])
    drawn = printed("sample", "map.tif", "--points", 100, "--out", "points.gpkg")
    assert "Drew 100 points: 50 " in drawn
    points = gpd.read_file("points.gpkg")
    points.assign(reference=points["map_class"]).to_file("checked.gpkg")
    estimated = printed("estimate", "map.tif", "checked.gpkg", "--out", "estimated")
    for name in ("background", "mining", "in all, disturbed"):
        assert f"{name}: 50.0 +/- 0.0 ha (mapped: 50.0 ha)" in estimated
    assert Path(estimated.split()[-1]).read_text("utf-8").startswith("<!")
