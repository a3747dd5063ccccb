"""Public benchmarks, from the form in which they are downloaded to a dataset folder."""

from collections.abc import Callable
from pathlib import Path

from mmseg_mining.io.dataset_folder import Manifest
from mmseg_mining.preparation.converters.deepglobe import convert_deepglobe
from mmseg_mining.preparation.converters.isprs import POTSDAM, VAIHINGEN
from mmseg_mining.preparation.converters.tiled import FJMINE, TVRSI

BENCHMARKS: dict[str, Callable[[Path, Path], Manifest]] = {
    "fjmine": FJMINE.convert,
    "tvrsi": TVRSI.convert,
    "vaihingen": VAIHINGEN.convert,
    "potsdam": POTSDAM.convert,
    "deepglobe": convert_deepglobe,
}
