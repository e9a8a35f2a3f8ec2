"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from petac.errors import InputError


def check_site(site: Path | None) -> Path | None:
    """With any other folder, the packaged models would pass for the site's."""
    if site is not None and not any((site / mark).exists() for mark in ("site.json", "models")):
        raise InputError(f"{site} is not a site folder.")
    return site


Out = Annotated[Path, Option(file_okay=False, help="Each input gets a folder in this one.")]
Method = Annotated[
    Literal["dli", "dlp", "nmar", "li"],
    Option(help="A network on images or on projections, NMAR, or linear interpolation."),
]
MetalMask = Annotated[Path | None, Option(help="NIfTI or NRRD on any grid, used in place of the automatic mask.")]
Series = Annotated[str | None, Option(help="One of several CT series, by number, UID or description.")]
Kvp = Annotated[float | None, Option(help="The tube voltage, where the file does not give it.  [default: 120]")]
Material = Annotated[str | None, Option(help="In place of the estimate: titanium, or by implant 1=titanium,2=gold.")]
Site = Annotated[Path | None, Option(callback=check_site, help="Use the models trained at this site.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster, with a summary.")]
