"""One function for each thing that a user does. Each is imported when it is first asked for."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mmseg_mining.apis.converting import convert
    from mmseg_mining.apis.demonstration import demo
    from mmseg_mining.apis.preparing import prepare
    from mmseg_mining.apis.training import load_config, load_model, test, train

# No module shares a function's name, or importing the module would hide the function.
_MODULES = {
    "convert": "converting",
    "demo": "demonstration",
    "load_config": "training",
    "load_model": "training",
    "prepare": "preparing",
    "test": "training",
    "train": "training",
}
__all__ = ["convert", "demo", "load_config", "load_model", "prepare", "test", "train"]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
