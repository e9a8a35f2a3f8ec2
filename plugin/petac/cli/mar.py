"""`petac mar`."""

from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from petac.cli.batch import Scheduler, require_one_input, run_batch
from petac.jobs.output import Progress


class Method(StrEnum):
    dli = "dli"
    dlp = "dlp"
    nmar = "nmar"
    li = "li"


Out = Annotated[Path, Option(file_okay=False, help="Each input gets a folder in this one.")]
MethodOption = Annotated[Method, Option(help="A network on images or on projections, NMAR, or linear interpolation.")]
MetalMask = Annotated[Path | None, Option(help="NIfTI or NRRD on any grid, used in place of the automatic mask.")]
Series = Annotated[str | None, Option(help="One of several CT series, by number, UID or description.")]
Kvp = Annotated[float | None, Option(help="The tube voltage, where the file does not give it.  [default: 120]")]
Material = Annotated[str | None, Option(help="In place of the estimate: titanium, or by implant 1=titanium,2=gold.")]
Site = Annotated[Path | None, Option(exists=True, file_okay=False, help="Use the models trained at this site.")]


def mar(
    ct: Annotated[list[Path], Argument(help="DICOM folders or files, NIfTI or NRRD.")],
    out: Out,
    method: MethodOption = Method.dli,
    metal_mask: MetalMask = None,
    series: Series = None,
    kvp: Kvp = None,
    material: Material = None,
    site: Site = None,
    mu_dicom: Annotated[bool, Option("--mu-dicom", help="For DICOM input, write the mu-map as DICOM too.")] = False,
    scheduler: Scheduler = None,
) -> None:
    """Correct CTs for metal, and make their mu-maps at 511 keV."""
    require_one_input(ct, metal_mask=metal_mask)
    job = partial(
        _job,
        method=method.value,
        metal_mask=metal_mask,
        series=series,
        kvp=kvp,
        material=material,
        site=site,
        mu_dicom=mu_dicom,
    )
    run_batch(ct, out, job, scheduler)


def _job(source: Path, folder: Path, progress: Progress, *, site: Path | None, **options: Any) -> list[str]:
    from petac.jobs.mar import run_mar
    from petac.learning.store import ModelStore

    return run_mar(source, folder, progress, store=ModelStore(site), **options).warnings
