"""One self-contained page for a physicist, and the same figures as JSON."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from pathlib import Path

import jinja2
import numpy as np

from petac.report import chart
from petac.report.pictures import Planes, Profile

Figure = str | int | float | None


@dataclass(frozen=True)
class Table:
    """Each row maps the same column titles to figures."""

    title: str
    rows: Sequence[Mapping[str, Figure]]


@dataclass(frozen=True)
class Report:
    """Warnings put the result in doubt; notes say how it was made. All text is shown as text, never as HTML."""

    title: str
    case: str
    model: str = ""
    warnings: Sequence[str] = ()
    notes: Sequence[str] = ()
    figures: Mapping[str, Figure] = field(default_factory=dict)
    tables: Sequence[Table] = ()
    pictures: Sequence[Planes | Profile] = ()


def write_report(report: Report, folder: Path) -> None:
    """Write `report.html` and `report.json`."""
    summary = {
        "title": report.title,
        "case": report.case,
        "petac_version": version("petac"),
        "model": report.model,
        "warnings": list(report.warnings),
        "notes": list(report.notes),
        "figures": _plain(report.figures),
        "tables": {table.title: [_plain(row) for row in table.rows] for table in report.tables},
    }
    page = _template().render(**summary, pictures=report.pictures, charts=chart)
    (folder / "report.html").write_text(page, encoding="utf-8", errors="replace")  # file names need not be Unicode
    (folder / "report.json").write_text(json.dumps(summary, indent=2))


@cache
def _template() -> jinja2.Template:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("petac.report", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    templates.filters.update(figure=_shown, place=_place)
    templates.tests["profile"] = lambda picture: isinstance(picture, Profile)
    return templates.get_template("report.html.jinja")


def _plain(figures: Mapping[str, Figure]) -> dict[str, Figure]:
    """Python's own types, and None for what JSON cannot hold."""
    values = {name: value.item() if isinstance(value, np.generic) else value for name, value in figures.items()}
    return {name: None if isinstance(v, float) and not math.isfinite(v) else v for name, v in values.items()}


def _shown(value: Figure) -> str:
    if isinstance(value, float | np.floating):
        return f"{value:,.0f}" if abs(value) >= 999.5 else f"{value + 0:.3g}"
    return "\N{EN DASH}" if value is None else str(value)


def _place(position_mm: np.ndarray) -> str:
    sides = ("LR", "PA", "SI")
    return ", ".join(f"{pair[int(mm < 0)]} {abs(mm):.0f}" for pair, mm in zip(sides, position_mm, strict=True)) + " mm"
