"""What the networks see of a slice, at inference and in training, and what they should make of it."""

import numpy as np
from scipy import ndimage

from petac.ct.attenuation import WATER_MU_PER_CM, hu_to_mu
from petac.ct.nmar import BRIGHT_HU, MetalSlice
from petac.ct.planes import doubled, grown, halved, pieces
from petac.ct.simulate import SimulatedSlice

TISSUE, METAL, CONTRAST, PADDING = range(4)

_NEARNESS_MM = 30.0
_FOCI = 24


def inputs_of(ct: np.ndarray, bright: np.ndarray, pixel_mm: float) -> dict[str, np.ndarray]:
    """`interpolated` and `nearness` have half the resolution."""
    metal_slice = MetalSlice(ct, bright, pixel_mm)
    interpolated = metal_slice.coarse_interpolated()
    quarter = halved(halved(bright)) > 0
    distance_mm = ndimage.distance_transform_edt(~quarter) * 4 * pixel_mm
    return {
        "ct": np.clip(ct, -1024, 32000).astype(np.int16),
        "nmar": np.rint(metal_slice.normalised(interpolated)).astype(np.int16),
        "interpolated": np.rint(interpolated).astype(np.int16),
        "nearness": doubled(np.exp(-distance_mm / _NEARNESS_MM) * quarter.any()).astype(np.float16),
        "bright": bright,
        "kind": metal_slice.padding * np.uint8(PADDING),
        "pixel_mm": np.array(pixel_mm, np.float32),
    }


def labelled_example(
    ct: np.ndarray, metal: np.ndarray, pixel_mm: float, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """A slice whose metal is known, but not what lies under its streaks."""
    example = inputs_of(ct, ct >= BRIGHT_HU, pixel_mm)
    example["kind"][metal] = METAL
    # Crops are cut around these points: three in five at the metal, the others anywhere in the patient.
    tissue = np.argwhere(example["nmar"] > -500)
    suspects = np.argwhere(example["bright"] | metal)
    example["foci"] = np.concatenate(
        [rng.choice(suspects if len(suspects) else tissue, _FOCI), rng.choice(tissue, _FOCI * 2 // 3)]
    )
    return example


def simulated_example(scan: SimulatedSlice, rng: np.random.Generator) -> dict[str, np.ndarray]:
    example = labelled_example(scan.ct, scan.metal, scan.pixel_mm, rng)
    example["kind"][scan.contrast & ~scan.metal] = CONTRAST
    return example | {"truth": scan.truth, "metal_mu": _mu_of_each_piece(scan).astype(np.float16)}


def _mu_of_each_piece(scan: SimulatedSlice) -> np.ndarray:
    """The one mu that, over a piece's mask, attenuates as much as the piece does with its partly filled pixels."""
    labels, count = pieces(grown(scan.metal, 2))
    inside = labels > 0
    excess = np.maximum(scan.mu_per_cm[inside] - hu_to_mu(scan.truth[inside], scan.kvp), 0)
    total, area = (np.bincount(labels[inside], weights, count + 1) for weights in (excess, scan.metal[inside]))
    return (WATER_MU_PER_CM + total / np.maximum(area, 1))[labels] * scan.metal
