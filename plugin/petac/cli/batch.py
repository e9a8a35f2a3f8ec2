"""Run one job on many inputs: a folder for each, a progress bar, and one line for each that fails."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import typer

from petac.errors import InputError, ModelError
from petac.jobs.output import Progress, result_folder

Job = Callable[[Path, Path, Progress], Sequence[str] | None]


def run_batch(inputs: Sequence[Path], out: Path, job: Job) -> None:
    """Call `job(input, folder, progress)` for each input and print the warnings it returns. Exit 2 if any failed."""
    from petac.imaging.files import name_of

    names = [name_of(source) for source in inputs]
    uses = Counter(name.casefold() for name in names)  # some file systems ignore case
    failed = False
    for source, name in zip(inputs, names, strict=True):
        target = out / name
        try:
            if uses[name.casefold()] > 1:
                raise InputError(f"another input is also named {name}, and they would share a result folder")
            if any(other.resolve().is_relative_to(target.resolve()) for other in inputs):
                raise InputError(f"the result folder {target} holds an input; choose another --out")
            if not source.exists():
                raise InputError("there is no such file or folder")
            warnings = _run_with_bar(job, source, target)
        except (InputError, ModelError, OSError, MemoryError) as error:
            cause = "there is not enough memory" if isinstance(error, MemoryError) else str(error)
            _say(f"error: {source}: {cause.removeprefix(f'{source.name}: ')}", err=True)
            failed = True
            continue
        for warning in warnings:
            _say(f"warning: {name}: {warning}", err=True)
        _say(str(target))
    if failed:
        raise typer.Exit(2)


def _run_with_bar(job: Job, source: Path, target: Path) -> Sequence[str]:
    from rich import console, markup, progress

    terminal = console.Console(stderr=True)
    bar = progress.Progress(console=terminal, transient=True, disable=not terminal.is_terminal)
    with bar, result_folder(target) as folder:
        task = bar.add_task(markup.escape(_printable(target.name)), total=None)
        return job(source, folder, lambda done, total: bar.update(task, completed=done, total=total)) or []


def _say(line: str, err: bool = False) -> None:
    typer.echo(_printable(line), err=err)


def _printable(text: str) -> str:
    """Names and header fields may hold line breaks and terminal escapes."""
    return "".join(character if character.isprintable() else " " for character in text)
