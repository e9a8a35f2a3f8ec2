"""`petac impact`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from petac.cli.batch import require_one_input, run_batch
from petac.cli.options import Kvp, Material, MetalMask, Method, Out, Scheduler, Series, Site
from petac.jobs.output import Progress


def impact(
    study: Annotated[list[Path], Argument(help="Folders that each hold a DICOM PET and the CT it was corrected with.")],
    out: Out,
    method: Method = "dli",
    mask: Annotated[Path | None, Option(help="Regions to measure, in place of those around the implants.")] = None,
    metal_mask: MetalMask = None,
    series: Series = None,
    pet_series: Annotated[str | None, Option(help="One of several PET series.")] = None,
    tof_ps: Annotated[float | None, Option(help="Timing resolution in place of the header's; 0 for none.")] = None,
    kvp: Kvp = None,
    material: Material = None,
    site: Site = None,
    scheduler: Scheduler = None,
) -> None:
    """Estimate how correcting a study's CT for metal changes its PET and its SUVs. No raw data are needed."""
    require_one_input(study, mask=mask, metal_mask=metal_mask)
    job = partial(
        _job,
        mask=mask,
        series=series,
        pet_series=pet_series,
        tof_fwhm_ps=tof_ps,
        method=method,
        metal_mask=metal_mask,
        kvp=kvp,
        material=material,
        site=site,
    )
    run_batch(study, out, job, scheduler)


def _job(source: Path, folder: Path, progress: Progress, *, site: Path | None, **options: Any) -> list[str]:
    from petac.jobs.impact import run_impact
    from petac.learning.store import ModelStore

    return run_impact(source, folder, progress, store=ModelStore(site), **options).warnings
