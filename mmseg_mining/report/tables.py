"""Tables for spreadsheets."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_csv(path: Path, columns: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> None:
    # Excel needs the byte order mark to read UTF-8.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(map(_as_text, columns))
        writer.writerows([_as_text(row.get(column)) for column in columns] for row in rows)


def write_permits(path: Path, summary: Mapping[str, Any]) -> None:
    """A row for each permit, with a column for each class if there are several."""
    rows = summary["permits"]
    columns = ["permit", "permit_hectares", "observed_share", "disturbed_hectares"]
    if len(summary["classes"]) > 2:
        names = [
            entry["name"] for entry in summary["classes"] if "outside_permits_hectares" in entry
        ]
        columns += [
            f"{name}_class_hectares" if f"{name}_hectares" in columns else f"{name}_hectares"
            for name in names
        ]
        rows = [row | dict(zip(columns[4:], row["classes"].values(), strict=True)) for row in rows]
    write_csv(path, columns, rows)


def _as_text(cell: Any) -> Any:
    """Keep a spreadsheet from running a name as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell
