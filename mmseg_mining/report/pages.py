"""Pages that need no other file and no network."""

from datetime import datetime, timezone
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from mmseg_mining import __version__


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
