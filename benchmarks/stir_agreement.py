"""Reconstruct one 3D head scan with the true map in petac and in STIR, each with its own attenuation and scatter.

STIR is given its single-scatter simulation of the true activity; petac must find the scatter from the counts.
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from stir_tools import Stir, arguments

from petac.imaging.files import read_volume
from petac.imaging.interfile_image import read_interfile_image, write_interfile_image
from petac.imaging.resample import resample
from petac.pet.layout import Layout
from petac.pet.read import read_sinogram
from petac.pet.reconstruct import Settings, reconstruct
from petac.pet.stir import stir_grid
from petac.pet.write import write_projections, write_sinogram

CASE, ITERATIONS, SUBSETS = "st-311-3d", 2, 21
_SCATTER = """Scatter Simulation Parameters :=
Scatter Simulation type := PET Single Scatter Simulation
PET Single Scatter Simulation Parameters :=
template projdata filename := coarse.hs
attenuation image filename := mu.hv
activity image filename := activity.hv
output filename prefix := simulated
zoom XY for attenuation image for scatter points := 0.2
zoom Z for attenuation image for scatter points := 0.217391
Z size of downsampled image for scatter points := 11
randomly_place_scatter_points := 0
End PET Single Scatter Simulation Parameters :=
End Scatter Simulation Parameters :=
"""


def regional_differences(ours: np.ndarray, theirs: np.ndarray, brain: np.ndarray) -> np.ndarray:
    """In percent, over 27 blocks cut at the brain's terciles."""
    regions = np.zeros(brain.sum(), int)
    for along in np.nonzero(brain):
        regions = 3 * regions + np.digitize(along, np.quantile(along, [1 / 3, 2 / 3]))
    found = np.bincount(regions) > 0
    return 100 * (np.bincount(regions, ours[brain])[found] / np.bincount(regions, theirs[brain])[found] - 1)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("cases", type=Path, help="the folder that holds input/, mu/, activity/ and brain/")
    options = parser.parse_args()
    sinogram, grid = read_sinogram(options.cases / "input" / f"{CASE}.zip"), stir_grid(96, 3.0)
    layout, acquisition, shape = sinogram.layout, sinogram.acquisition, (*grid.shape, sinogram.layout.image_planes)
    mu, activity, brain = (
        resample(read_volume(options.cases / kind / f"{CASE}.nii.gz"), shape, sinogram.affine(grid)).values
        for kind in ("mu", "activity", "brain")
    )
    ours = reconstruct(sinogram, grid, mu, Settings(iterations=ITERATIONS, subsets=SUBSETS))

    with tempfile.TemporaryDirectory() as scratch:
        stir = Stir(options.stir, folder := Path(scratch))
        write_sinogram(sinogram, folder / "prompts.hs")
        spacing_mm = np.array([*grid.pixel_mm, layout.image_plane_mm])
        for name, values in (("mu", mu), ("activity", activity), ("start", np.ones(shape))):
            write_interfile_image(values, spacing_mm, acquisition.position, acquisition.bed_mm, folder / f"{name}.hv")
        rings, scanner = 8, layout.scanner
        spacing = scanner.ring_spacing_mm * scanner.rings / rings
        coarse = Layout.of(
            replace(scanner, name="coarse", rings=rings, ring_spacing_mm=spacing, detectors=64, bins=39), 1, 0
        )
        write_projections(np.zeros(coarse.shape), coarse, acquisition, folder / "coarse.hs")

        stir.run("calculate_attenuation_coefficients", "--ACF", "factors.hs", "mu.hv", "prompts.hs")
        stir.run("forward_project", "lines.hs", "activity.hv", "prompts.hs")
        stir.run_with("simulate_scatter", _SCATTER)
        unscaled = "--min-scale-factor 1 --max-scale-factor 1 --data-to-fit prompts.hs --weights prompts.hs"
        stir.run(
            "upsample_and_fit_single_scatter",
            *f"{unscaled} --data-to-scale simulated.hs --output-filename scatter.hs".split(),
        )
        factors, lines, scatter = (
            read_sinogram(folder / f"{name}.hs").counts for name in ("factors", "lines", "scatter")
        )
        total = (lines / factors + scatter).sum(dtype=np.float64)
        additive = scatter * factors * sinogram.counts.sum(dtype=np.float64) / total
        write_projections(additive, layout, acquisition, folder / "additive.hs")
        image, _ = stir.osem("prompts.hs", "factors.hs", "start.hv", ITERATIONS, SUBSETS, "additive.hs")
        theirs = read_interfile_image(image).values / grid.pixel_mm[0]  # STIR measures lines in pixels

    differences = regional_differences(ours.image, theirs, brain > 0.5)
    print(
        f"{len(differences)} brain regions differ from STIR's by {differences.min():+.2f} to {differences.max():+.2f} %"
    )
    print(f"scatter fraction: petac {ours.scatter_fraction:.1%}, STIR {scatter.sum(dtype=np.float64) / total:.1%}")


if __name__ == "__main__":
    main()
