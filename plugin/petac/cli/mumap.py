"""`petac mumap`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from petac.cli.batch import require_one_input, run_batch
from petac.cli.options import Out, Scheduler, Site
from petac.jobs.output import Progress


def mumap(
    sinograms: Annotated[list[Path], Argument(help="Interfile headers, zips of header and data, or bare arrays.")],
    out: Out,
    model: Annotated[
        str | None, Option(help="Packaged weights, such as sino2mumap-fbp, or a .safetensors file.")
    ] = None,
    scanner: Annotated[str | None, Option(help="A bare array's scanner, by name or as a template header.")] = None,
    randoms: Annotated[Path | None, Option(help="The scan's randoms or delayeds sinogram.")] = None,
    norm: Annotated[Path | None, Option(help="The scanner's normalisation sinogram.")] = None,
    hardware: Annotated[Path | None, Option(help="A mu-map of the head holder and the couch, in 1/cm.")] = None,
    site: Site = None,
    scheduler: Scheduler = None,
) -> None:
    """Predict a head's attenuation map from its PET sinogram alone."""
    require_one_input(sinograms, randoms=randoms)
    job = partial(_job, model=model, scanner=scanner, randoms=randoms, norm=norm, hardware=hardware, site=site)
    run_batch(sinograms, out, job, scheduler)


def _job(source: Path, folder: Path, progress: Progress, *, site: Path | None, **options: Any) -> list[str]:
    from petac.jobs.mumap import run_mumap
    from petac.learning.store import ModelStore

    return run_mumap(source, folder, progress, store=ModelStore(site), **options).warnings
