"""Pages that need no other file and no network, and tables for spreadsheets."""

import csv
from collections.abc import Mapping, Sequence
from datetime import datetime, timezone
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from mmseg_mining import __version__
from mmseg_mining.io.result_folder import PERMITS, REPORT
from mmseg_mining.io.scene import Scene
from mmseg_mining.report.map_view import Canvas, MapView

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(ha=hectares, percent=percent, file_name=lambda p: Path(p).name)
    return environment


def write_page(path: Path, template: str, **content: Any) -> None:
    made = datetime.now(timezone.utc).strftime("%Y-%m-%d %H:%M UTC")
    page = _templates().get_template(template).render(version=__version__, made=made, **content)
    path.write_text(page, encoding="utf-8")


def hectares(value: float | None) -> str:
    if value is None:
        return "unknown"
    return "< 0.01" if 0 < value < 0.005 else f"{value:,.{2 if abs(value) < 10 else 1}f}"


def percent(share: float | None) -> str:
    return "unknown" if share is None else f"{100 * share:.1f} %"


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


def write_report(
    summary: Mapping[str, Any], canvas: Canvas, folder: Path, scene: Scene | None = None
) -> None:
    """`scene` is the summary's own, if that is open already."""
    if "permits" in summary:
        write_permits(folder / PERMITS, summary)
    view = MapView.of(canvas, summary, scene)
    write_page(folder / REPORT, "report.html", s=summary, view=view, subject=summary["subject"])
