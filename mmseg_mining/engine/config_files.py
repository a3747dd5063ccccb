"""Finding and reading config files."""

import copy
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any
from unittest.mock import patch

import mmseg
from mmengine.config import Config, ConfigDict

from mmseg_mining.engine.packages import missing_module, missing_package
from mmseg_mining.errors import InputError
from mmseg_mining.files import PathLike
from mmseg_mining.io.model_file import ModelCard
from mmseg_mining.models.loading import dicts_in, mmseg_config

_PACKAGE = Path(__file__).parents[1]
# Inside the package in a wheel, and beside it in a checkout.
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def shipped_configs() -> dict[str, Path]:
    paths = sorted(SHIPPED.rglob("*.py"))
    return {path.stem: path for path in paths if "_base_" not in path.relative_to(SHIPPED).parts}


def load_config(config: PathLike, options: Mapping[str, Any] | None = None) -> Config:
    """Read a config.

    Args:
        config: A file, or the name of a shipped config. A model file gives the config with
            which mmseg's `init_model` builds its network.
        options: Settings with dotted keys, which win over it.

    Returns:
        The config as it is written. `train` fits it to a dataset.

    Raises:
        InputError: There is no such config, or it cannot be loaded.

    Example:
        >>> load_config("swdf_quick", {"train_cfg.max_iters": 2000}).model.neck
    """
    shipped = shipped_configs()
    path = Path(config) if Path(config).is_file() else shipped.get(str(config))
    if path is None:
        similar = get_close_matches(Path(config).stem, shipped) or shipped
        raise InputError(
            config,
            "is neither a config file nor the name of a shipped config.",
            f"Check the path, or choose from: {', '.join(similar)}.",
        )
    if path.suffix == ".safetensors":
        cfg = Config(mmseg_config(ModelCard.read(path), path))
    else:
        cfg = _read(path)
    merge_options(cfg, options or {})
    return cfg


def _read(path: Path) -> Config:
    try:
        # mmengine has no hook for `package::` bases, so its resolver is replaced for this call.
        with patch.object(Config, "_get_cfg_path", _resolve_base):
            return Config.fromfile(path)
    except Exception as error:  # a config is a program, and may fail in any way
        if package := missing_module(error):
            raise missing_package(path, package) from error
        raise InputError(
            path,
            f"cannot be loaded ({type(error).__name__}: {error}).",
            "Correct the config or its bases.",
        ) from error


def datasets_in(loaders: Any) -> list[ConfigDict]:
    """The datasets that read files, through any loaders and wrappers around them."""
    return [part for part in dicts_in(loaders) if "pipeline" in part]


def name_of(cfg: Config) -> str:
    return cfg.filename or "The config"


def as_list(setting: Any) -> list:
    """For the settings that mmengine takes as one item, several or none."""
    if isinstance(setting, list | tuple):
        return list(setting)
    return [setting] if setting else []


def merge_options(cfg: Config, options: Mapping[str, Any], replace: bool = True) -> None:
    """Apply settings with dotted keys. Without `replace`, their `_delete_` removes nothing."""
    options = copy.deepcopy(dict(options))  # mmengine would take `_delete_` out of the caller's
    try:
        cfg.merge_from_dict(options if replace else _without_deletions(options))
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(
            "--cfg-options",
            f"do not fit {cfg.filename or 'the config'} ({type(error).__name__}: {error}).",
            "Correct their keys.",
        ) from error


def _without_deletions(options: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_deletions(value) if isinstance(value, dict) else value
        for key, value in options.items()
        if str(key).split(".")[-1] != "_delete_"
    }


_resolve_as_mmengine_does = Config._get_cfg_path


def _resolve_base(base: str, child: str) -> tuple[str, str | None]:
    package, _, name = base.partition("::")
    if name and package == "mmseg_mining":
        return str(shipped_configs().get(name, SHIPPED / name)), None
    if name and package == "mmseg":
        # mmengine looks for a distribution called mmsegmentation, which the default stack lacks.
        return str(Path(mmseg.__file__).parent / ".mim" / "configs" / name), None
    return _resolve_as_mmengine_does(base, child)
