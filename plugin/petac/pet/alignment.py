"""The body as a PET shows it: to check a CT against, and to complete a CT whose field is too small."""

import numpy as np
from scipy import fft, ndimage

from petac.errors import InputError
from petac.imaging.volume import Volume

_TISSUE_MU_PER_CM, _SOFT_MU_PER_CM = 0.03, 0.08
_SEARCH_MM = 48.0
_DOUBTFUL_MM, _REFUSED_MM = 7.0, 15.0
_MOST_OUTSIDE = 0.2
_MOST_CUT_OFF = 0.02


def usual_uptake(pet: np.ndarray, mu_per_cm: np.ndarray) -> float:
    """The median in the CT's soft tissue and bone."""
    in_tissue = pet[(mu_per_cm > _SOFT_MU_PER_CM) & (pet > 0)]
    if in_tissue.size == 0:
        raise InputError("the PET and the CT do not overlap: the PET shows no activity in the CT's tissue")
    return float(np.median(in_tissue))


def inner_tissue(pet: np.ndarray, mu_per_cm: np.ndarray) -> np.ndarray:
    """Soft tissue and bone with some uptake, away from the skin, the lungs and the image's ends."""
    return ndimage.binary_erosion((mu_per_cm > _SOFT_MU_PER_CM) & (pet > 0), iterations=3)


def body_in_pet(pet: Volume, mu_per_cm: np.ndarray) -> np.ndarray:
    """Where uptake is at least half of what is usual."""
    smooth = ndimage.gaussian_filter(pet.values, 3 / pet.spacing_mm)
    return smooth > 0.5 * usual_uptake(pet.values, mu_per_cm)


def check_alignment(body: Volume, mu_per_cm: np.ndarray, in_ct: np.ndarray) -> tuple[float, list[str]]:
    """The least shift in mm that fits the PET's body into the CT's outline, and a warning if it is doubtful.

    Only the outline is compared, so breathing, and a shift along a body of even width, go unseen.
    """
    outline = np.stack([ndimage.binary_fill_holes(plane) for plane in (mu_per_cm > _TISSUE_MU_PER_CM).T]).T
    allowed = (outline | ~in_ct).astype(np.float32)
    seen = (body.values & in_ct).astype(np.float32)
    reach = np.rint(_SEARCH_MM / body.spacing_mm).astype(int)
    padded = np.pad(allowed, np.column_stack([reach, reach]), mode="edge")
    # The padding keeps these shifts from wrapping round. `signal.correlate` would pad again, to eight times the size.
    size = [fft.next_fast_len(length, real=True) for length in padded.shape]
    overlaps = fft.irfftn(fft.rfftn(padded, size) * fft.rfftn(seen, size).conj(), size)
    inside = overlaps[tuple(map(slice, 2 * reach + 1))] / max(seen.sum(), 1)
    shifts_mm = np.linalg.norm((np.argwhere(inside >= inside.max() - 0.01) - reach) * body.spacing_mm, axis=1)
    shift_mm, outside = float(shifts_mm.min()), 1 - float(inside[tuple(reach)])
    finding = f"{outside:.0%} of the PET's body lies outside the CT's, and it fits only {shift_mm:.0f} mm or more away"
    if shift_mm > _REFUSED_MM or outside > _MOST_OUTSIDE:
        raise InputError(f"the PET and the CT are not aligned: {finding}")
    return shift_mm, [f"The patient may have moved between the scans: {finding}."] * (shift_mm > _DOUBTFUL_MM)


def check_coverage(pet: np.ndarray, mu_per_cm: np.ndarray) -> list[str]:
    """A warning if the CT shows body where the PET, being zoomed, has no value in any slice."""
    field = ndimage.binary_fill_holes(pet.any(axis=2))
    body = ndimage.binary_opening(mu_per_cm > _SOFT_MU_PER_CM, np.ones((5, 5, 1)))  # without the couch's thin shell
    share = np.count_nonzero(body[~field]) / max(np.count_nonzero(body), 1)
    return [
        f"{share:.0%} of the CT's body lies outside the PET's field. Its activity is unknown, so the change may be "
        "too small: use a PET reconstructed over the whole body."
    ] * (share > _MOST_CUT_OFF)
