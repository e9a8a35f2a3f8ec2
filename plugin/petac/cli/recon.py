"""`petac recon`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from petac.cli.batch import require_one_input, run_batch
from petac.cli.options import Kvp, Out, Scheduler, Series, Site
from petac.jobs.output import Progress


def recon(
    sinograms: Annotated[list[Path], Argument(help="Interfile headers, zips, or arrays with --scanner.")],
    out: Out,
    mu: Annotated[
        Path | None, Option(help="An attenuation map or a CT. Without it, a head's map is predicted.")
    ] = None,
    mu_unit: Annotated[str | None, Option(help="1/cm, 1/mm, 1e-4/cm, or hu for a CT that is not DICOM.")] = None,
    series: Series = None,
    kvp: Kvp = None,
    mar: Annotated[
        Literal["dli", "dlp", "nmar", "li", "none"], Option(help="How to correct the CT for metal.")
    ] = "dli",
    site: Site = None,
    model: Annotated[str | None, Option(help="The version or weights file that predicts the map.")] = None,
    hardware: Annotated[Path | None, Option(help="A map of the couch or head holder, in 1/cm.")] = None,
    uncorrected: Annotated[bool, Option("--uncorrected", help="Correct neither attenuation nor scatter.")] = False,
    scatter: Annotated[bool, Option(help="Simulate scatter and fit it to the tails.")] = True,
    randoms: Annotated[Path | None, Option(help="A sinogram of the expected randoms.")] = None,
    norm: Annotated[Path | None, Option(help="A sinogram of normalisation factors.")] = None,
    scanner: Annotated[str | None, Option(help="For an array: its scanner's name, or a template header.")] = None,
    rebin: Annotated[bool, Option("--rebin", help="Rebin to direct planes first: faster, and less sharp.")] = False,
    method: Literal["osem", "fbp"] = "osem",
    iterations: int = 3,
    subsets: int = 21,
    psf: Annotated[float, Option(help="The FWHM in mm of the resolution that OSEM models.")] = 0.0,
    smooth: Annotated[float, Option(help="The FWHM in mm of a Gaussian filter on the result.")] = 0.0,
    pixel: Annotated[float | None, Option(help="In mm. By default, about the width of a bin.")] = None,
    size: Annotated[int | None, Option(help="Pixels a side. By default, the whole field of view.")] = None,
    calibration: Annotated[float | None, Option(help="The scanner's calibration factor, for Bq/mL.")] = None,
    duration: Annotated[float | None, Option(help="The scan's seconds, in place of the header's.")] = None,
    isotope: Annotated[str | None, Option(help="Such as F-18, in place of the header's.")] = None,
    dicom: Annotated[bool, Option("--dicom", help="Also write dicom/.")] = False,
    interfile: Annotated[bool, Option("--interfile", help="Also write pet.hv and mu.hv for STIR.")] = False,
    acf: Annotated[bool, Option("--acf", help="Also write attenuation correction factors, acf.hs.")] = False,
    scheduler: Scheduler = None,
) -> None:
    """Reconstruct PET images, corrected for attenuation and scatter."""
    from petac.jobs.recon_options import ReconOptions

    require_one_input(sinograms, randoms=randoms)
    options = ReconOptions(
        mu=mu,
        mu_unit=mu_unit,
        series=series,
        kvp=kvp,
        mar=mar,
        site=site,
        model=model,
        hardware=hardware,
        uncorrected=uncorrected,
        scatter=scatter,
        randoms=randoms,
        norm=norm,
        scanner=scanner,
        rebin=rebin,
        method=method,
        iterations=iterations,
        subsets=subsets,
        psf_mm=psf,
        smooth_mm=smooth,
        pixel_mm=pixel,
        size=size,
        calibration=calibration,
        duration_s=duration,
        isotope=isotope,
        dicom=dicom,
        interfile=interfile,
        acf=acf,
    )
    run_batch(sinograms, out, partial(_job, **vars(options)), scheduler)


def _job(source: Path, folder: Path, progress: Progress, **options: Any) -> list[str]:
    from petac.jobs.recon import run_recon
    from petac.jobs.recon_options import ReconOptions

    return run_recon(source, folder, progress, options=ReconOptions(**options)).warnings
