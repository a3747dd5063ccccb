"""Public benchmarks, from the form in which they are downloaded to a dataset folder."""

from mmseg_mining.preparation.converters.fjmine import convert_fjmine

CONVERTERS = {"fjmine": convert_fjmine}
