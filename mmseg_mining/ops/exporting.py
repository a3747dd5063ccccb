"""Whether operators are being traced for export, and must keep to what ONNX has."""

from collections.abc import Iterator
from contextlib import contextmanager

# Not torch's own flag, which torch 2.1 lacks.
_exports: list[None] = []


def is_exporting() -> bool:
    return bool(_exports)


@contextmanager
def exporting() -> Iterator[None]:
    _exports.append(None)
    try:
        yield
    finally:
        _exports.pop()
