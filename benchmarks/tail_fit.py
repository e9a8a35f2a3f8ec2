"""What metal artefacts do to the scatter fit, and what is left of that after MAR.

Each CT slice is drawn out along a 15 cm scanner and filled with even activity; the scan has 1.2 times its single
scatter. The image error is that of the true attenuation with each map's scatter, so it is scatter's part alone.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from petac.ct.attenuation import hu_to_mu
from petac.ct.mar import correct_ct
from petac.imaging.files import name_of, read_volume
from petac.imaging.resample import resample
from petac.imaging.volume import Volume
from petac.pet.layout import Layout
from petac.pet.osem import Osem
from petac.pet.projector import Projector, attenuation_factors
from petac.pet.reconstruct import estimate_scatter
from petac.pet.scanner import find_scanner
from petac.pet.scatter import single_scatter
from petac.pet.sinogram import Sinogram
from petac.pet.tail_fit import tails
from petac.tomo.geometry import Grid

LAYOUT = Layout.of(replace(find_scanner("mCT"), rings=8, ring_spacing_mm=20), 15, views=84, bins=175, arc_bin_mm=4)
GRID = Grid.square(128, 4.0)
METAL_MU = {"ti": 0.365, "fe": 0.656, "cocr": 0.685, "cu": 0.741, "amalgam": 1.40, "gold": 2.86}


def drawn_out(values: np.ndarray, like: Volume) -> np.ndarray:
    affine = np.diag([*GRID.pixel_mm, like.spacing_mm[2], 1])
    affine[:3, 3] = like.centre_mm + np.array([GRID.positions_mm(0)[0], GRID.positions_mm(1)[0], 0])
    plane = resample(like.with_values(values.astype(np.float32)), (*GRID.shape, 1), affine).values
    return np.repeat(plane, LAYOUT.image_planes, axis=2)


def compare(cases: Path, file: str, methods: list[str]) -> np.ndarray:
    """For the true map, the CT and each method: lines in the tails, scatter fraction and the image's error, in %."""
    ct, truth, mask = (read_volume(cases / kind / file) for kind in ("input", "truth", "mask"))
    body = ndimage.binary_opening(truth.values[..., 0] > -500, iterations=3)[..., None] & (mask.values == 0)
    true_mu = np.where(mask.values > 0, METAL_MU[name_of(Path(file)).split("-")[-1]], hu_to_mu(truth.values))
    maps = [true_mu, hu_to_mu(ct.values), *(correct_ct(ct, method).mu.values for method in methods)]
    activity, maps = drawn_out(body, ct), [drawn_out(mu, ct) for mu in maps]
    survival, scatter = (
        attenuation_factors(maps[0], LAYOUT, GRID),
        1.2 * single_scatter(activity, maps[0], LAYOUT, GRID)[:],
    )
    sinogram = Sinogram.of((survival * Projector(LAYOUT, GRID).forward(activity) + scatter) * LAYOUT.ring_pairs, LAYOUT)
    model, inside = Osem(sinogram, GRID, survival, 12), activity > 0.99
    right, rows = model.run(2, scatter)[inside], []
    for mu in maps:
        own_survival = attenuation_factors(mu, LAYOUT, GRID)
        estimate = estimate_scatter(sinogram, GRID, mu, own_survival)
        error = abs(model.run(2, estimate.values)[inside] - right).sum() / right.sum()
        rows.append([tails(sinogram, own_survival).mean(), estimate.fraction, error])
    return 100 * np.transpose(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", type=Path, help="the folder that holds input/, truth/ and mask/")
    parser.add_argument("--methods", nargs="+", default=["dli"])
    options = parser.parse_args()
    print(
        f"For the true map, the CT, {', '.join(options.methods)}: % of lines in tails | scatter fraction | image error"
    )
    results = []
    for path in sorted((options.cases / "input").iterdir()):
        results.append(compare(options.cases, path.name, options.methods))
        print(f"{name_of(path):18}", " | ".join(" ".join(f"{x:5.1f}" for x in row) for row in results[-1]), flush=True)
    fractions, errors = np.array(results)[:, 1], np.array(results)[:, 2]
    print("mean change of the scatter fraction, points:", abs(fractions - fractions[:, :1]).mean(axis=0).round(1))
    print("mean image error from scatter, %:", errors.mean(axis=0).round(1))


if __name__ == "__main__":
    main()
