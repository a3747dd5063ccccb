"""Writing a GeoPackage layer a part at a time."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import geopandas as gpd
import pandas as pd
import pyogrio

ROWS_PER_WRITE = 20_000


class LayerWriter:
    """A layer with the given columns. It exists, if empty, after a last `flush`."""

    def __init__(
        self,
        path: Path,
        name: str,
        crs: Any,
        columns: Mapping[str, str],
        kind: str = "MultiPolygon",
    ) -> None:
        self._kind = kind
        self._path, self._name, self._crs, self._columns = path, name, crs, dict(columns)
        self._waiting: list[pd.DataFrame] = []
        self._exists = False

    def add(self, rows: pd.DataFrame) -> None:
        """Rows with those columns, and `geometry`."""
        if len(rows):
            self._waiting.append(rows[[*self._columns, "geometry"]])
        if sum(map(len, self._waiting)) >= ROWS_PER_WRITE:
            self.flush()

    def flush(self) -> None:
        empty = pd.DataFrame(columns=[*self._columns, "geometry"])
        rows = pd.concat(self._waiting or [empty], ignore_index=True).astype(self._columns)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "'crs' was not provided")
            pyogrio.write_dataframe(
                gpd.GeoDataFrame(rows, crs=self._crs),
                self._path,
                layer=self._name,
                geometry_type=self._kind,
                # So that a GIS lets the analyst split and merge polygons.
                promote_to_multi=self._kind == "MultiPolygon",
                append=self._exists,
                dataset_options={"VERSION": "1.2"},  # older GDALs warn about newer ones
            )
        self._waiting, self._exists = [], True
