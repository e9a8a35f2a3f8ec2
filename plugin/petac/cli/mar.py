"""`petac mar`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from petac.cli.batch import require_one_input, run_batch
from petac.cli.options import Kvp, Material, MetalMask, Method, Out, Scheduler, Series, Site
from petac.jobs.output import Progress


def mar(
    ct: Annotated[list[Path], Argument(help="DICOM folders or files, NIfTI or NRRD.")],
    out: Out,
    method: Method = "dli",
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
        method=method,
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
