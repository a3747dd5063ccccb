"""Public benchmarks, from the form in which they are downloaded to a dataset folder."""

from collections.abc import Callable
from pathlib import Path

from mmseg_mining.errors import InputError
from mmseg_mining.files import claim
from mmseg_mining.io.dataset_folder import Manifest
from mmseg_mining.preparation.converters.isprs import POTSDAM, VAIHINGEN
from mmseg_mining.preparation.converters.tiled import FJMINE, TVRSI, convert_deepglobe
from mmseg_mining.preparation.writer import check_output_dir

BENCHMARKS: dict[str, Callable[[Path, Path], Manifest]] = {
    "fjmine": FJMINE.convert,
    "tvrsi": TVRSI.convert,
    "vaihingen": VAIHINGEN.convert,
    "potsdam": POTSDAM.convert,
    "deepglobe": convert_deepglobe,
}


def convert_benchmark(name: str, source: Path, out: Path, overwrite: bool) -> Manifest:
    """The work of `apis.convert`."""
    if name not in BENCHMARKS:
        raise InputError(name, "is not a known benchmark.", f"Choose from {', '.join(BENCHMARKS)}.")
    with claim(out):
        check_output_dir(out, overwrite, [source])
        return BENCHMARKS[name](source, out)
