"""Public benchmarks as they are downloaded, and mmseg's datasets, made into dataset folders."""

from collections.abc import Callable
from dataclasses import astuple
from pathlib import Path

from mmseg_mining.errors import InputError
from mmseg_mining.files import claim
from mmseg_mining.io.dataset_folder import Manifest
from mmseg_mining.preparation.converters.download import unpacked
from mmseg_mining.preparation.converters.isprs import POTSDAM, VAIHINGEN
from mmseg_mining.preparation.converters.mmseg import (
    Listing,
    MmsegOptions,
    convert_listing,
    list_download,
)
from mmseg_mining.preparation.converters.tiled import FJMINE, TVRSI, convert_deepglobe
from mmseg_mining.preparation.writer import check_output_dir

BENCHMARKS: dict[str, Callable[[Path, Path], Manifest]] = {
    "fjmine": FJMINE.convert,
    "tvrsi": TVRSI.convert,
    "vaihingen": VAIHINGEN.convert,
    "potsdam": POTSDAM.convert,
    "deepglobe": convert_deepglobe,
}


def convert_dataset(
    name: str, source: Path | Listing, out: Path, options: MmsegOptions, overwrite: bool
) -> Manifest:
    """The work of `apis.convert`."""
    if name not in (*BENCHMARKS, "mmseg"):
        remedy = f"Choose from {', '.join(BENCHMARKS)} and mmseg."
        raise InputError(name, "is not a known benchmark.", remedy)
    if name != "mmseg" and any(astuple(options)):
        remedy = "Leave out --bands, --classes and --value-map."
        raise InputError(name, "has its own bands and classes.", remedy)
    with claim(out):
        if isinstance(source, Listing):
            check_output_dir(out, overwrite, [pair.image for pair in source.pairs])
            return convert_listing(source, out, options)
        check_output_dir(out, overwrite, [source])
        if name != "mmseg":
            return BENCHMARKS[name](source, out)
        with unpacked(source, beside=out) as download:
            return convert_listing(list_download(download), out, options, download.names)
