"""Making a dataset folder from a public benchmark."""

from pathlib import Path

from mmseg_mining.errors import InputError
from mmseg_mining.files import PathLike, claim
from mmseg_mining.io.dataset_folder import Manifest
from mmseg_mining.preparation.converters import BENCHMARKS
from mmseg_mining.preparation.writer import check_output_dir


def convert(name: str, source: PathLike, out: PathLike, *, overwrite: bool = False) -> Manifest:
    """Convert a benchmark, keeping its published splits.

    Args:
        name: Which benchmark: 'fjmine', 'tvrsi', 'vaihingen', 'potsdam' or 'deepglobe'.
        source: The download, as a zip file, or a folder of files or zip files.
        out: The dataset folder to make.
        overwrite: Replace an existing dataset in `out`.
    """
    if name not in BENCHMARKS:
        raise InputError(name, "is not a known benchmark.", f"Choose from {', '.join(BENCHMARKS)}.")
    source, out = Path(source), Path(out)
    with claim(out):
        check_output_dir(out, overwrite, [source])
        return BENCHMARKS[name](source, out)
