import os
import subprocess
import sys
from unittest.mock import Mock

import pytest

from mmseg_mining.cli import main
from mmseg_mining.installation import DEFAULT_STACK, repair_for, stack_problems, triton_problem

DEFAULT = dict.fromkeys(DEFAULT_STACK, "1.0")
OPENMMLAB = {"mmcv": "2.1.0", "mmengine": "0.10.7", "mmsegmentation": "1.2.2", "numpy": "1.26.4"}


def test_this_installation_is_sound(capsys):
    main(["doctor"])
    printed = capsys.readouterr().out
    assert "selective scan: cpu" in printed and printed.endswith("No problems found.\n")


@pytest.mark.parametrize(
    ("versions", "cause", "repair"),
    [
        (DEFAULT | {"mmengine": "0.10.7"}, "overwritten", "onedl-mmsegmentation mmengine &&"),
        ({"mmcv-lite": "2.1.0", "mmsegmentation": "1.2.2"}, "compiled", "-y mmcv-lite mmseg"),
        (OPENMMLAB | {"mmcv": "2.2.0"}, "2.1.0", "pip uninstall"),
        (OPENMMLAB | {"numpy": "2.1"}, "NumPy 1", "numpy<2"),
        ({"onedl-mmcv": "2.3.6"}, "Not installed: onedl-mmengine", "pip install ."),
    ],
)
def test_broken_stacks(versions, cause, repair):
    (problem,) = stack_problems(versions)
    assert cause in problem.cause and repair in problem.repair
    assert not [*stack_problems(DEFAULT), *stack_problems(OPENMMLAB)]


@pytest.mark.slow
@pytest.mark.parametrize("command", [["doctor"], ["train", "swdf_quick"]])
def test_opencv_without_its_graphics_library(tmp_path, command):
    (tmp_path / "cv2.py").write_text("raise ImportError('libGL.so.1: cannot open shared object')")
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    result = subprocess.run(
        [sys.executable, "-m", "mmseg_mining", *command], env=env, capture_output=True, text=True
    )
    assert result.returncode and "Traceback" not in result.stderr
    assert "pip install --no-deps opencv-python-headless" in result.stderr


def test_a_gpu_that_cannot_be_used(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    monkeypatch.setattr("torch.cuda.get_device_name", Mock(side_effect=RuntimeError("old driver")))
    with pytest.raises(SystemExit, match=r"cuda:0 cannot be used .old driver.*\n +nvidia-smi"):
        main(["doctor"])


@pytest.mark.parametrize("error", ["operator torchvision::nms does not exist", "DLL load failed"])
def test_on_windows_no_repair_puts_a_cpu_torch_in_place_of_a_cuda_one(monkeypatch, error):
    monkeypatch.setattr("mmseg_mining.installation.sys", Mock(platform="win32"))
    monkeypatch.setattr("shutil.which", lambda name: name)
    assert "CUDA" in repair_for(error) and "--force-reinstall" not in repair_for(error)


def test_what_triton_lacks_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr("shutil.which", lambda name: None)
    monkeypatch.setattr("sysconfig.get_paths", lambda: {"include": tmp_path})
    assert "needs a C compiler and Python's headers" in triton_problem().cause
    monkeypatch.setattr("shutil.which", lambda name: name)
    (tmp_path / "Python.h").touch()
    assert triton_problem() is None
