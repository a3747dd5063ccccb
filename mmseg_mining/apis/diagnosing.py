"""The state of the installation. This must load when nothing else does."""

import platform
import shutil
import warnings
from dataclasses import dataclass
from importlib import import_module, metadata

from mmseg_mining import __version__
from mmseg_mining.installation import (
    DEFAULT_STACK,
    OPENCV_BUILDS,
    OPENMMLAB_STACK,
    Problem,
    repair_for,
    stack_name,
    stack_problems,
)

OTHERS = ("torch", "torchvision", "numpy", "numba", "timm", "rasterio", "pyogrio", "shapely")
OPTIONAL = ("triton", "mamba-ssm", "onnxruntime")
MATCH_DRIVER = "nvidia-smi   # then install the torch build for its CUDA version, or a newer driver"
# Each needs those before it, so only the first failure in a chain says anything.
IMPORT_CHAINS = (
    ("numpy", "rasterio", "pyogrio", "mmseg_mining.apis.measuring"),
    ("torch", "torchvision", "cv2", "mmseg.models", "mmpretrain", "mmseg_mining.register"),
)


@dataclass(frozen=True)
class Diagnosis:
    """Versions by distribution, the stack's name, each device with its scan, and the problems."""

    versions: dict[str, str]
    stack: str
    devices: dict[str, str]
    problems: list[Problem]


def doctor() -> Diagnosis:
    """Say what is installed, what runs where, and how to repair what is broken."""
    versions = {"mmseg_mining": __version__, "Python": platform.python_version()}
    for name in (*DEFAULT_STACK, *OPENMMLAB_STACK, *OTHERS, *OPENCV_BUILDS, *OPTIONAL):
        if found := next(iter(metadata.distributions(name=name)), None):
            versions[name] = found.version
    stack, problems, devices = stack_name(versions), list(stack_problems(versions)), {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for chain in IMPORT_CHAINS:
            if not problems and (failure := _first_failure(chain)):
                problems.append(Problem(failure, repair_for(failure, stack)))
        if not _first_failure(("mmseg_mining.ops",)):
            devices = _try_devices(problems)
    return Diagnosis(versions, stack, devices, problems)


def _first_failure(modules: tuple[str, ...]) -> str | None:
    for module in modules:
        try:
            import_module(module)
        except Exception as error:  # a broken package may raise anything
            return f"{module} cannot be imported ({type(error).__name__}: {error})."
    return None


def _try_devices(problems: list[Problem]) -> dict[str, str]:
    import torch

    from mmseg_mining.ops.scan_backends import backend_for, fault_of

    devices, gpus = {}, [torch.device("cuda", i) for i in range(torch.cuda.device_count())]
    for device in [torch.device("cpu"), *gpus]:
        try:
            is_gpu = device.type == "cuda"
            name = torch.cuda.get_device_name(device) if is_gpu else platform.machine()
            scan = backend_for(device)
            fault = fault_of(scan.name, device)
        except (RuntimeError, AssertionError) as error:
            problems.append(Problem(f"{device} cannot be used ({error}).", MATCH_DRIVER))
            continue
        devices[str(device)] = f"{name}; selective scan: {scan}"
        if fault or (scan.name == "portable" and scan.passed_over):
            repair = f"pip install --upgrade {'torch torchvision' if is_gpu else 'numba'}"
            problems.append(Problem(f"{device} has no fused scan: {scan} {fault or ''}", repair))
    if shutil.which("nvidia-smi") and torch.version.cuda is None:
        problems.append(
            Problem(
                "NVIDIA's driver is installed, but this torch was built without CUDA.",
                "pip install --force-reinstall torch torchvision",
            )
        )
    return devices
