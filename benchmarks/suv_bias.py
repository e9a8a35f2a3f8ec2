"""The second paper's Table 2: the bias of the mean SUV around metal, uncorrected and after each method.

Each volume of interest is all within 20 mm of the metal in one simulated CT slice, drawn out to 10 mm for fillings and
40 mm for other implants. PET is noise-free OSEM without time of flight, with scatter fitted anew for each map.

"CT" is the paper's comparison: every CT, and the reference (the true anatomy with the implant at the CT's ceiling),
goes through one conversion from HU. "mu-map" is harder: petac's own map against the implant's true attenuation.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from simulated_pet import as_scanners_map, expected_counts, in_scanner, uptake

from petac.ct.attenuation import hu_to_mu
from petac.ct.mar import correct_ct
from petac.ct.simulate import SimulatedSlice, simulate_slice
from petac.imaging.hounsfield import CT_CEILING_HU
from petac.imaging.volume import Volume
from petac.pet.layout import Layout, Segment
from petac.pet.reconstruct import Settings, reconstruct
from petac.pet.regions import around_implants
from petac.pet.scanner import Scanner
from petac.pet.sinogram import Sinogram, scanner_affine
from petac.tomo.geometry import Grid

METHODS = {"NMAR": "nmar", "DLP-MAR": "dlp", "DLI-MAR": "dli"}
PLANES, PLANE_MM, PIXEL_MM = 9, 10.0, 4.5
LAYOUT = Layout(Scanner("ring", PLANES, 168, 430, PLANE_MM, 161, PIXEL_MM), 84, 161, (Segment(0, 0, PLANES),), PIXEL_MM)
SETTINGS = Settings(iterations=3, subsets=14, filter_fwhm_mm=5.0)


def biases_pct(scan: SimulatedSlice, rng: np.random.Generator) -> tuple[dict[tuple[str, str], float], float]:
    """And the volume in mL."""
    affine = np.diag([scan.pixel_mm, scan.pixel_mm, PLANE_MM, 1])
    affine[:3, 3] = -np.diag(affine)[:3] * (np.array([*scan.ct.shape, PLANES]) - 1) / 2
    grid = Grid.square(int(len(scan.ct) * scan.pixel_mm / PIXEL_MM) + 1, PIXEL_MM)
    layers = np.isin(np.arange(PLANES), [4] if scan.site == "dental" else [3, 4, 5, 6]).astype(int)

    def drawn_out(with_metal: np.ndarray, without: np.ndarray) -> Volume:
        return Volume(np.stack([without, with_metal], axis=-1)[..., layers], affine)

    def as_map(mu_per_cm: np.ndarray) -> Volume:
        return drawn_out(mu_per_cm, hu_to_mu(scan.truth, scan.kvp))

    tracer = uptake(scan.truth, scan.metal, scan.pixel_mm, rng)
    activity = Volume(
        in_scanner(drawn_out(tracer, np.minimum(tracer, 1) + scan.metal), LAYOUT, grid), scanner_affine(LAYOUT, grid)
    )
    metal = drawn_out(scan.metal, np.zeros_like(scan.metal))
    (region,) = around_implants(metal, metal.position_mm(np.argwhere(metal.values)[:1]), activity)

    ct = Volume(scan.ct[..., None], affine)
    results = {name: correct_ct(ct, method, kvp=scan.kvp) for name, method in METHODS.items()}
    comparisons = {
        "CT": (
            hu_to_mu(np.where(scan.metal, min(scan.ct.max(), CT_CEILING_HU), scan.truth), scan.kvp),
            {name: hu_to_mu(result.ct.values[..., 0], scan.kvp) for name, result in results.items()},
        ),
        "mu-map": (scan.mu_per_cm, {name: result.mu.values[..., 0] for name, result in results.items()}),
    }
    biases = {}
    for comparison, (reference, maps) in comparisons.items():
        counts = expected_counts(activity.values, in_scanner(as_map(reference), LAYOUT, grid), LAYOUT, grid)
        maps = {"reference": reference, "Uncorrected": hu_to_mu(scan.ct, scan.kvp), **maps}
        means = {}
        for name, mu in maps.items():
            pet = reconstruct(Sinogram.of(counts, LAYOUT), grid, as_scanners_map(as_map(mu), LAYOUT, grid), SETTINGS)
            means[name] = pet.image[region].mean()
        true_mean = means.pop("reference")
        biases |= {(comparison, name): 100 * (mean / true_mean - 1) for name, mean in means.items()}
    return biases, len(region[0]) * activity.voxel_ml


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--anatomy", type=Path, help="real patients, of whom only those left out of training are used")
    parser.add_argument("--count", type=int, default=30)
    parser.add_argument("--seed", type=int, default=2021)
    options = parser.parse_args()
    rng, table, volumes_ml = np.random.default_rng(options.seed), defaultdict(list), []
    while len(volumes_ml) < options.count:
        scan = simulate_slice(options.anatomy, "test", rng)
        if scan.site in ("dental", "joint", "spine") and scan.metal.any():  # the paper's sites
            biases, volume_ml = biases_pct(scan, rng)
            volumes_ml.append(volume_ml)
            for key, bias in biases.items():
                table[key].append(bias)
            print(
                f"{scan.site:7}{scan.material:9}{volume_ml:5.0f} mL",
                *(f"{bias:+7.1f}" for bias in biases.values()),
                flush=True,
            )
    print(f"\n{len(volumes_ml)} volumes of {min(volumes_ml):.0f} to {max(volumes_ml):.0f} mL\n")
    print("| Compared | Method | Signed bias, % | Absolute bias, % | Worst, % |\n|---|---|---|---|---|")
    for (comparison, name), biases in table.items():
        figures = (
            f"{np.mean(biases):+.1f} ± {np.std(biases):.1f} | {np.abs(biases).mean():.1f} | {max(biases, key=abs):+.1f}"
        )
        print(f"| {comparison} | {name} | {figures} |")


if __name__ == "__main__":
    main()
