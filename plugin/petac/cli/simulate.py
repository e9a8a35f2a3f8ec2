"""`petac simulate`."""

from pathlib import Path
from typing import Annotated

from typer import Option, echo


def simulate(
    out: Annotated[Path, Option(file_okay=False)],
    seed: Annotated[int, Option(min=0, help="0 gives the sample data.")] = 0,
    truth: Annotated[bool, Option("--truth", help="Also write the true CTs, masks and mu-maps, in truth/.")] = False,
    replace: Annotated[bool, Option("--replace", help="Write over files of the same names.")] = False,
) -> None:
    """Simulate CTs with dental, hip and spine metal, and a head's sinogram, from procedural phantoms."""
    from petac.jobs.samples import write_samples

    for path in write_samples(out, seed, truth, replace):
        echo(path)
