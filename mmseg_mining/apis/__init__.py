"""One function for each thing that a user does. Each is imported when it is first asked for."""

from importlib import import_module
from typing import Any

# No module shares a function's name, or importing the module would hide the function.
_MODULES = {
    "change": "changes",
    "check": "checking",
    "compare": "comparing",
    "convert": "converting",
    "demo": "demonstration",
    "doctor": "diagnosing",
    "estimate": "estimating",
    "explain": "explaining",
    "export": "exporting",
    "load_config": "training",
    "load_model": "training",
    "measure": "measuring",
    "predict": "predicting",
    "prepare": "preparing",
    "roads": "road_network",
    "sample": "estimating",
    "test": "training",
    "train": "training",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
