"""Importing this adds every part of the package to mmseg's registries.

Configs name it in `custom_imports`.
"""

from mmseg_mining import datasets, engine, evaluation, models

__all__ = ["datasets", "engine", "evaluation", "models"]
