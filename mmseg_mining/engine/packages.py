"""Naming the package that one of mmseg's stock models needs, and that is not installed."""

from importlib.util import find_spec

from mmengine.config import ConfigDict

from mmseg_mining.errors import InputError
from mmseg_mining.models.loading import dicts_in

COMPILED_MMCV = "mmcv._ext"
# mmseg registers these parts without their package, and lets them fail in other words.
NEEDED_BY = {
    "CCHead": COMPILED_MMCV,
    "PointHead": COMPILED_MMCV,
    "PSAHead": COMPILED_MMCV,
    "SideAdapterCLIPHead": COMPILED_MMCV,
    "DCN": COMPILED_MMCV,
    "DCNv2": COMPILED_MMCV,
    "MaskFormerHead": "mmdet",
    "Mask2FormerHead": "mmdet",
    "VPD": "ldm",
}


def check_packages(config: str, model: ConfigDict) -> None:
    for part in dicts_in(model):
        name = str(part.get("type"))
        package = NEEDED_BY.get(name) or (name.split(".")[0] if name.startswith("mm") else None)
        if package and not find_spec(package):
            raise missing_package(config, package, name)


def missing_module(error: BaseException | None) -> str | None:
    """The package whose absence lies behind an error, if one does."""
    while error and not isinstance(error, ModuleNotFoundError):
        error = error.__cause__ or error.__context__
    return getattr(error, "name", None)


def missing_package(config: object, package: str, part: str = "") -> InputError:
    use = f" for {part}" if part else ""
    if package == COMPILED_MMCV:
        return InputError(
            config,
            f"needs the package mmcv with its compiled operators{use}, and this mmcv has none.",
            "Use OpenMMLab's stack, which has them (docs/installing.md), or another model.",
        )
    return InputError(
        config,
        f"needs the package {package}{use}, which is not installed.",
        "Install it. A module of your own must be on PYTHONPATH.",
    )
