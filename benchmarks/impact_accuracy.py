"""`petac impact` against true reconstruction, on simulated studies with metal.

Noisy 3D counts come from the true attenuation. They are reconstructed with the scanner's map, which gives the DICOM
PET, and again with petac's corrected map, which gives the true change. `petac impact` sees only the DICOM files.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from simulated_pet import as_scanners_map, expected_counts, in_scanner, uptake

from petac.ct.attenuation import hu_to_mu
from petac.ct.simulate import simulate_phantom
from petac.imaging.ct import read_ct
from petac.imaging.dicom.headers import dataset
from petac.imaging.dicom.standalone import new_study, volume_series
from petac.imaging.dicom.writing import write_instances
from petac.imaging.volume import Volume
from petac.jobs.impact import run_impact
from petac.jobs.mar import correct_scan
from petac.pet.layout import Layout
from petac.pet.reconstruct import Settings, reconstruct
from petac.pet.scanner import find_scanner
from petac.pet.sinogram import Sinogram, scanner_affine
from petac.tomo.geometry import Grid

CASES = [("hip", "cocr", 4), ("spine", "titanium", 4), ("dental", "amalgam", 1)]  # site, metal, slices that hold it
SLICES, SLICE_MM = 16, 10.0
GRID = Grid.square(112, 4.2)
SETTINGS = Settings(iterations=3, subsets=16, filter_fwhm_mm=6.0)
COUNTS = 60e6


def patient(site: str, material: str, with_metal: int, rng: np.random.Generator) -> tuple[Volume, Volume, Volume]:
    """The CT, the true map and the activity."""
    scan = simulate_phantom(site, rng, size=256, clear_slices=1, material=material)
    activity = uptake(scan.truth.values[..., 1], scan.metal.values[..., 1], scan.ct.spacing_mm[0], rng)
    activities = np.stack([np.minimum(activity, 1) + scan.metal.values[..., 1], activity], axis=-1)
    layers = np.zeros(SLICES, int)
    layers[7 : 7 + with_metal] = 1
    affine = scan.ct.affine.copy()
    affine[2, 2:] = SLICE_MM, -SLICE_MM * (SLICES - 1) / 2
    return tuple(Volume(values[..., layers], affine) for values in (scan.ct.values, scan.mu.values, activities))


def compare(ct: Volume, mu: Volume, activity: Volume, tof: bool, method: str, folder: Path) -> list[list[bool]]:
    layout = Layout.of(find_scanner("Discovery 690"), 9, 22, 144, 141, 4.2, tof_mash=5 if tof else 0)
    counts = expected_counts(in_scanner(activity, layout, GRID), in_scanner(mu, layout, GRID), layout, GRID)
    sinogram = Sinogram.of(np.random.default_rng(0).poisson(counts * (COUNTS / counts.sum())), layout)

    study = new_study("phantom", "phantom")
    write_instances(volume_series(ct, "ct", study, "CT"), folder / "study/ct")
    maps = ct.with_values(hu_to_mu(ct.values)), correct_scan(read_ct(folder / "study"), method=method).mu
    before, after = (reconstruct(sinogram, GRID, as_scanners_map(one, layout, GRID), SETTINGS).image for one in maps)
    header = dataset(Units="GML", ReconstructionMethod=f"OSEM{'+TOF' * tof} 3i16s")
    pet = volume_series(Volume(before, scanner_affine(layout, GRID)), "pet", study, "PET", attributes=header)
    write_instances(pet, folder / "study/pet")

    start = time.process_time()
    impact = run_impact(folder / "study", folder, method=method)
    print(f"{time.process_time() - start:.1f} CPU s")
    passed = []
    for name, region in impact.regions.items():
        passed.append([])
        for statistic in (np.mean, np.max):
            true, estimated = (
                100 * (statistic(x[region]) / statistic(before[region]) - 1) for x in (after, impact.after.values)
            )
            passed[-1].append(abs(estimated - true) <= max(2, abs(true) / 5))
            print(
                f"  {name}, {statistic.__name__:4}: true {true:+6.1f} %, estimated {estimated:+6.1f} %",
                "" if passed[-1][-1] else "MISS",
            )
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", default="dli")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--site", choices=[site for site, *_ in CASES], help="only this one")
    options, passed = parser.parse_args(), []
    for site, material, with_metal in (case for case in CASES if options.site in (None, case[0])):
        volumes = patient(site, material, with_metal, np.random.default_rng(options.seed))
        for tof in (False, True):
            print(f"{site}, {material}, {'with' if tof else 'without'} time of flight: ", end="", flush=True)
            with tempfile.TemporaryDirectory() as folder:
                passed += compare(*volumes, tof, options.method, Path(folder))
    means, maxima = np.sum(passed, axis=0)
    print(f"Within 2 points or a fifth of the true change: {means} means and {maxima} maxima of {len(passed)} regions")


if __name__ == "__main__":
    main()
