"""Finding and reading config files."""

from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any
from unittest.mock import patch

import mmseg
from mmengine.config import Config

from mmseg_mining.errors import InputError
from mmseg_mining.files import PathLike

_PACKAGE = Path(__file__).parents[1]
# Inside the package in a wheel, and beside it in a checkout.
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def shipped_configs() -> dict[str, Path]:
    paths = sorted(SHIPPED.rglob("*.py"))
    return {path.stem: path for path in paths if "_base_" not in path.relative_to(SHIPPED).parts}


def load_config(config: PathLike, options: Mapping[str, Any] | None = None) -> Config:
    """Read a file or a shipped config by name, and apply `--cfg-options` to it."""
    shipped = shipped_configs()
    path = Path(config) if Path(config).is_file() else shipped.get(str(config))
    if path is None:
        similar = get_close_matches(Path(config).stem, shipped) or shipped
        raise InputError(
            config,
            "is neither a config file nor the name of a shipped config.",
            f"Check the path, or choose from: {', '.join(similar)}.",
        )
    try:
        # mmengine has no hook for `package::` bases, so its resolver is replaced for this call.
        with patch.object(Config, "_get_cfg_path", _resolve_base):
            cfg = Config.fromfile(path)
        cfg.merge_from_dict(dict(options or {}))
    except Exception as error:  # a config is a program, and may fail in any way
        raise InputError(
            path,
            f"cannot be loaded ({type(error).__name__}: {error}).",
            "Correct the config, its bases or --cfg-options.",
        ) from error
    return cfg


_resolve_as_mmengine_does = Config._get_cfg_path


def _resolve_base(base: str, child: str) -> tuple[str, str | None]:
    package, _, name = base.partition("::")
    if name and package == "mmseg_mining":
        return str(shipped_configs().get(name, SHIPPED / name)), None
    if name and package == "mmseg":
        # mmengine looks for a distribution called mmsegmentation, which the default stack lacks.
        return str(Path(mmseg.__file__).parent / ".mim" / "configs" / name), None
    return _resolve_as_mmengine_does(base, child)
