"""Public benchmarks, from the form in which they are downloaded to a dataset folder."""

from mmseg_mining.preparation.converters.isprs import POTSDAM, VAIHINGEN, ISPRSBenchmark
from mmseg_mining.preparation.converters.tiled import FJMINE, TVRSI, TiledBenchmark

BENCHMARKS: dict[str, TiledBenchmark | ISPRSBenchmark] = {
    "fjmine": FJMINE,
    "tvrsi": TVRSI,
    "vaihingen": VAIHINGEN,
    "potsdam": POTSDAM,
}
