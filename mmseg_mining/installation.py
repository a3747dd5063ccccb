"""What can be wrong with an installation, and the command that repairs it. It imports no stack."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

DEFAULT_STACK = ("onedl-mmcv", "onedl-mmengine", "onedl-mmpretrain", "onedl-mmsegmentation")
OPENMMLAB_STACK = ("mmcv", "mmcv-lite", "mmcv-full", "mmengine", "mmpretrain", "mmsegmentation")
OPENCV_BUILDS = ("opencv-python", "opencv-python-headless")
REINSTALL = "pip install .   # in the folder of mmseg_mining"
HEADLESS_OPENCV = (
    f"pip uninstall -y {' '.join(OPENCV_BUILDS)} && pip install --no-deps opencv-python-headless"
)


@dataclass(frozen=True)
class Problem:
    cause: str
    repair: str


def stack_name(versions: Mapping[str, str]) -> str:
    kinds = {"default": DEFAULT_STACK, "OpenMMLab": OPENMMLAB_STACK}
    found = [name for name, members in kinds.items() if versions.keys() & members]
    return "mixed" if len(found) > 1 else found[0] if found else "none"


def stack_problems(versions: Mapping[str, str]) -> Iterator[Problem]:
    """What the installed distributions' names and versions give away."""
    members = " ".join(name for name in (*DEFAULT_STACK, *OPENMMLAB_STACK) if name in versions)
    start_again = f"pip uninstall -y {members} && {REINSTALL}"
    stack = stack_name(versions)
    if stack == "mixed":
        yield Problem(f"Two stacks have overwritten each other's files: {members}.", start_again)
    elif stack == "OpenMMLab":
        if not versions.get("mmcv", "").startswith(("2.0", "2.1.")):
            yield Problem("OpenMMLab's mmsegmentation needs compiled mmcv 2.1.0.", start_again)
        elif not versions.get("numpy", "1").startswith("1"):
            yield Problem("mmcv 2.1.0 was built for NumPy 1.", 'pip install "numpy<2"')
    elif missing := [name for name in DEFAULT_STACK if name not in versions]:
        yield Problem(f"Not installed: {', '.join(missing)}.", REINSTALL)


def repair_for(error: str, stack: str = "default") -> str:
    """For the text of an error that an import raised."""
    if any(name in error for name in ("libGL", "libxcb", "libglib", "libgthread")):
        return HEADLESS_OPENCV  # the usual build needs graphics libraries that servers lack
    if stack == "OpenMMLab":
        return "pip install -r requirements/openmmlab.txt   # in the folder of mmseg_mining"
    if "torchvision::" in error:
        return "pip install --force-reinstall torch torchvision"
    return (
        REINSTALL
        if "No module named" in error
        else f"python -m venv fresh && fresh/bin/{REINSTALL}"
    )
