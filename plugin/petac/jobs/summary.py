"""One CSV for a cohort, which a spreadsheet opens without running or reinterpreting anyone's text."""

import csv
import io
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from petac.atomic import replacing
from petac.errors import InputError, ModelError

_COLUMNS = ["case", "input", "status", "error", "warnings", "model"]
_ENCODING = "utf-8-sig"  # Without the mark, Excel reads the system's code page.
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_NOT_TAKEN_AS_TEXT = re.compile(
    rf"""^(?=[^a-z/] | (true|false)$ | ({_MONTHS})[a-z]*[\W\d]+$)  # a formula, a number, a truth value or a date
    | (?<=[;\t\r\n])(?=[\s"]*[=+@-])  # a formula, where cells end at something other than a comma""",
    re.IGNORECASE | re.VERBOSE,
)


class Row(NamedTuple):
    source: Path
    target: Path
    error: str | None = None
    warnings: Sequence[str] = ()

    def failed(self, error: Exception) -> "Row":
        """With any error at all, since hours of work on the other cases must not end with this one."""
        if isinstance(error, InputError | ModelError | OSError):
            return self._replace(error=str(error))
        short = isinstance(error, MemoryError)
        return self._replace(error="there is not enough memory" if short else f"it failed with {error!r}")


def check_summary_replaceable(path: Path) -> None:
    start = ",".join(f'"{column}"' for column in _COLUMNS).encode(_ENCODING)
    if path.exists() and not (path.is_file() and path.read_bytes().startswith(start)):
        raise InputError(f"{path} is not a summary as petac wrote it, and would be lost: move it or change --out.")


def write_summary(path: Path, rows: Iterable[Row]) -> None:
    """A line for each case, with the figures of its report. Earlier runs' other cases keep theirs."""
    check_summary_replaceable(path)
    lines = [{_cell(name): _cell(value) for name, value in _line(row).items()} for row in rows]
    if path.exists():
        with path.open(encoding=_ENCODING, newline="") as file:
            redone = {line["case"] for line in lines}
            lines += [line for line in csv.DictReader(file, quoting=csv.QUOTE_NONNUMERIC) if line["case"] not in redone]
    lines.sort(key=lambda line: (line["case"], line["input"]))
    columns = list(dict.fromkeys(_COLUMNS + [column for line in lines for column in line]))
    text = io.StringIO()
    table: list[list[Any]] = [columns, *([line.get(column) for column in columns] for line in lines)]
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(table)
    with replacing(path) as file:
        file.write(text.getvalue().encode(_ENCODING, errors="replace"))


def _line(row: Row) -> dict[str, Any]:
    # A failed case may still have the folder of an earlier run, whose figures are not this run's.
    report = {} if row.error else json.loads((row.target / "report.json").read_bytes())
    status = "failed" if row.error else "done"
    cells = [row.target.name, str(row.source), status, row.error, " | ".join(row.warnings), report.get("model")]
    return report.get("figures", {}) | dict(zip(_COLUMNS, cells, strict=True))


def _cell(value: Any) -> Any:
    return _NOT_TAKEN_AS_TEXT.sub("'", value) if isinstance(value, str) else value
