"""A user's attenuation map: read in a known unit, and checked against the scan before it corrects anything."""

from pathlib import Path

import numpy as np
from scipy import ndimage

from petac.ct.attenuation import WATER_MU_PER_CM
from petac.errors import InputError
from petac.imaging.files import read_volume
from petac.imaging.interfile_image import read_interfile_image
from petac.imaging.resample import covered, resample
from petac.imaging.volume import Volume
from petac.pet.acquisition import Acquisition
from petac.pet.osem import blur, field_of_view
from petac.pet.rebin import rebin
from petac.pet.sinogram import Sinogram
from petac.tomo.fbp import fbp
from petac.tomo.geometry import Grid

PER_CM = {"1e-4/cm": 1e-4, "1/cm": 1.0, "1/mm": 10.0}
"""What each unit of a map is worth."""

_TISSUE_PER_CM = (0.06, 0.165)  # from fat to bone; water at CT energies is above it
_MATTER_PER_CM = 0.01
_MOST_IN_AIR_PER_CM = 0.002
_MARGIN_MM = 10.0


def read_image(path: Path, acquisition: Acquisition) -> Volume:
    """NIfTI, NRRD or Interfile."""
    if path.suffix.lower() == ".hv":
        return read_interfile_image(path, acquisition.position, acquisition.bed_mm)
    return read_volume(path)


def read_mu(path: Path, acquisition: Acquisition, unit: str | None = None) -> Volume:
    """A patient's map in 1/cm. Any other unit must be declared, and the values must bear it out."""
    return to_per_cm(read_image(path, acquisition), path.name, unit)


def to_per_cm(volume: Volume, name: str, unit: str | None = None) -> Volume:
    if unit is not None and unit not in PER_CM:
        raise InputError(f"{name} is read as an attenuation map, whose unit is one of {', '.join(PER_CM)}, not {unit}")
    if volume.values.min() < -500:
        raise InputError(f"{name} is in HU, not in 1/cm: if it is a CT, add --mu-unit hu")
    ranked = _positive_sample(volume, name)
    low, high = _TISSUE_PER_CM
    # Shares of the whole mass, so that neither much faint air nor a little dense metal decides.
    shares = {
        other: ranked[(low <= ranked * worth) & (ranked * worth <= high)].sum() / ranked.sum()
        for other, worth in PER_CM.items()
    }
    fitting = next((other for other, share in shares.items() if share > 0.2), None)
    tissue = ranked[np.searchsorted(ranked.cumsum(), ranked.sum() / 2)]
    if fitting != (unit or "1/cm") and not (unit and low / 2 <= tissue * PER_CM[unit] <= 3 * high):
        seen = f"tissue in {name} reads {tissue:.3g}, where water is {WATER_MU_PER_CM} in 1/cm at 511 keV"
        if fitting is None:
            raise InputError(f"{seen}: it is not an attenuation map in a unit that petac knows")
        stored_ct = ", or it is HU + 1000" * (fitting == "1e-4/cm")
        raise InputError(
            f"{seen}: it looks like {fitting}{stored_ct}; if the unit is {fitting}, add --mu-unit {fitting}"
        )
    values = np.multiply(volume.values, PER_CM[unit or "1/cm"], dtype=np.float32)
    if values.min() < -WATER_MU_PER_CM / 2:
        raise InputError(f"{name} falls to {values.min():.3g}/cm, but attenuation is never negative")
    return volume.with_values(np.maximum(values, 0, out=values))


def read_hardware(path: Path, acquisition: Acquisition) -> Volume:
    """A map of the couch, head holder or coils, in 1/cm. With no tissue to go by, its densest part is judged."""
    volume = read_image(path, acquisition)
    ranked = _positive_sample(volume, path.name)
    densest = ranked[np.searchsorted(ranked.cumsum(), 0.95 * ranked.sum())]
    if volume.values.min() < -WATER_MU_PER_CM / 2 or not 0.025 <= densest <= 3:
        signs = {"HU": volume.values.min() < -500, "1/mm": densest < 0.025, "1e-4/cm": densest > 3}
        unit = next((name for name, seen in signs.items() if seen), "no unit of mu")
        raise InputError(f"the hardware map {path.name} must be in 1/cm, but reaches {densest:.3g}, as if in {unit}")
    return volume.with_values(np.maximum(volume.values, 0, dtype=np.float32))


def _positive_sample(volume: Volume, name: str) -> np.ndarray:
    """Sorted."""
    values = volume.values
    sample = values[tuple(slice(None, None, max(length // 128, 1)) for length in values.shape)]
    positive = sample[sample > 0]
    if not positive.size:
        raise InputError(f"{name} is empty: no value is above 0")
    return np.sort(positive).astype(np.float64)


def place_mu(mu: Volume, sinogram: Sinogram, grid: Grid) -> tuple[np.ndarray, list[str]]:
    """The map on the scan's grid, and warnings. A map that would make the image wrong is refused."""
    shape, affine = (*grid.shape, sinogram.layout.image_planes), sinogram.affine(grid)
    values, inside = resample(mu, shape, affine).values, covered(mu, shape, affine)
    if values.max() < _MATTER_PER_CM:
        distance_mm = np.linalg.norm(mu.centre_mm - Volume(values, affine).centre_mm)
        raise InputError(f"the attenuation map misses the PET: its centre is {distance_mm:.0f} mm from the scanner's")
    values, inside = (
        _to_the_ends(one, inside.max(axis=(0, 1)), sinogram.layout.image_plane_mm) for one in (values, inside)
    )

    tissue = np.stack([ndimage.binary_fill_holes(plane) for plane in (values > 0.04).T], axis=0).T
    air = values[~tissue & (inside > 0.99)]
    if air.size and (level := np.median(air)) > _MOST_IN_AIR_PER_CM:
        raise InputError(f"air in the attenuation map reads {level:.3g}/cm, not 0: remove the offset or the background")

    activity = _uncorrected_activity(sinogram, grid)
    margin = [2 * round(_MARGIN_MM / mm) + 1 for mm in Volume(values, affine).spacing_mm]
    near_matter = ndimage.maximum_filter(tissue | (values > _MATTER_PER_CM), margin)
    beyond, in_air = (float(activity[where].sum()) for where in (inside < 0.5, ~near_matter))
    if beyond > 0.02:
        raise InputError(
            f"the attenuation map misses part of the PET: {beyond:.0%} of the activity lies beyond its edges"
        )
    if in_air > 0.1:
        raise InputError(f"the attenuation map misses the PET: {in_air:.0%} of the activity lies in its air")
    warnings = []
    if in_air > 0.01:
        warnings.append(f"{in_air:.0%} of the activity lies in the attenuation map's air: check their alignment.")
    if missing := int(np.sum(inside.max(axis=(0, 1)) < 0.5)):
        warnings.append(f"{missing} planes lie beyond the attenuation map, and are taken to hold only air.")
    return values, warnings


def _to_the_ends(values: np.ndarray, plane_shares: np.ndarray, plane_mm: float) -> np.ndarray:
    """A map that stops just short of the scanner's end is continued to it."""
    planes, whole = np.arange(len(plane_shares)), np.flatnonzero(plane_shares > 0.99)
    if not whole.size:
        return values
    reach = max(_MARGIN_MM / plane_mm, 1)
    first, last = whole[0] * (whole[0] <= reach), whole[-1] if planes[-1] - whole[-1] <= reach else planes[-1]
    return values[..., np.clip(planes, first, last)]


def _uncorrected_activity(sinogram: Sinogram, grid: Grid) -> np.ndarray:
    """Each voxel's share of the activity that stands clear of scatter and noise."""
    direct = rebin(sinogram.without_tof())
    image = fbp(direct.normalised()[:, :, 0], grid, direct.layout.beam, "hann") * field_of_view(direct.layout, grid)
    image = blur(image, 15.0, direct.layout, grid)
    image[image < max(0.2 * np.quantile(image, 0.999), -image.min())] = 0  # noise rises as far as it falls
    return image / max(image.sum(), 1e-30)
