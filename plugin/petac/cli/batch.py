"""Run one job on many inputs: a folder for each, a progress bar, and one line for each that fails."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import typer

from petac.errors import InputError
from petac.jobs.output import result_folder
from petac.jobs.summary import Row, check_summary_replaceable, write_summary

Job = partial[Any]  # returns the warnings, if any


def run_batch(inputs: Sequence[Path], out: Path, job: Job, scheduler: str | None = None) -> None:
    """Call `job(input, folder, progress)` for each input and print the warnings it returns. Exit 2 if any failed."""
    planned = list(_plan(inputs, out))
    cases = {row.source: row.target for row in planned if row.error is None}
    refused = [row for row in planned if row.error is not None]
    if scheduler is None:
        rows = _tell(chain(refused, _run_here(job, cases)))
    else:
        from petac.jobs.cohort import run_cohort

        check_summary_replaceable(out / "summary.csv")
        rows = _tell(chain(refused, run_cohort(job, cases, scheduler)))
        write_summary(out / "summary.csv", rows)
    if any(row.error is not None for row in rows):
        raise typer.Exit(2)


def require_one_input(inputs: Sequence[Path], **options: Path | None) -> None:
    """For files that describe one scan, and would be wrong for the next patient."""
    if len(inputs) > 1 and (given := [name for name, path in options.items() if path]):
        raise InputError(f"--{given[0].replace('_', '-')} belongs to one scan: give one input with it")


def _plan(inputs: Sequence[Path], out: Path) -> Iterator[Row]:
    from petac.imaging.files import name_of

    names = [name_of(source) for source in inputs]
    uses = Counter(name.casefold() for name in names)  # some file systems ignore case
    real = [Path(os.path.realpath(source)) for source in inputs]  # `resolve` raises on a loop of links
    holders = {folder for source in real for folder in (source, *source.parents)}
    for source, name in zip(inputs, names, strict=True):
        target, error = out / name, None
        if uses[name.casefold()] > 1:
            error = f"another input is also named {name}, and they would share a result folder"
        elif Path(os.path.realpath(target)) in holders:
            error = f"the result folder {target} holds an input; choose another --out"
        yield Row(source, target, error)


def _run_here(job: Job, cases: Mapping[Path, Path]) -> Iterator[Row]:
    for source, target in cases.items():
        try:
            if not source.exists():
                raise InputError("there is no such file or folder")
            yield Row(source, target, warnings=_run_with_bar(job, source, target))
        except Exception as error:
            yield Row(source, target).failed(error)


def _tell(rows: Iterable[Row]) -> list[Row]:
    told = []
    for row in rows:
        for warning in row.warnings:
            _say(f"warning: {row.target.name}: {warning}", err=True)
        if row.error is None:
            _say(str(row.target))
        else:
            _say(f"error: {row.source}: {row.error.removeprefix(f'{row.source.name}: ')}", err=True)
        told.append(row)
    return told


def _run_with_bar(job: Job, source: Path, target: Path) -> Sequence[str]:
    from rich import console, markup, progress

    terminal = console.Console(stderr=True)
    bar = progress.Progress(console=terminal, transient=True, disable=not terminal.is_terminal)
    with bar, result_folder(target, job.func.__module__, source) as folder:
        task = bar.add_task(markup.escape(_printable(target.name)), total=None)
        return job(source, folder, lambda done, total: bar.update(task, completed=done, total=total)) or []


def _say(line: str, err: bool = False) -> None:
    typer.echo(_printable(line), err=err)


def _printable(text: str) -> str:
    """Names and header fields may hold line breaks and terminal escapes."""
    return "".join(character if character.isprintable() else " " for character in text)
