"""Any scanner's sinogram, resampled to one standard geometry around the head.

The head's frame is the patient's (left, back, head), moved to the middle of the head and turned to its long axis.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from petac.errors import InputError
from petac.mumap.fields import largest_part
from petac.pet.layout import Layout
from petac.pet.rebin import rebin
from petac.pet.sinogram import Sinogram
from petac.tomo.fbp import fbp
from petac.tomo.geometry import Grid, ParallelBeam, centred

PIXEL_MM, PLANE_MM = 2.5, 3.27
GRID = Grid((88, 104), (PIXEL_MM, PIXEL_MM))
BEAM = ParallelBeam.even(96, 129, PIXEL_MM)

SURVEY_PIXEL_MM = 5.0

_SURVEY = Grid.square(112, SURVEY_PIXEL_MM)
_CRANIUM_MM = 130.0
_OUTLINE_SHARES, _USUAL_YAW_RAD = (0.35, 0.25), np.radians(30)
_LONGEST_MM = 340.0
FORWARD_MM = 15.0  # the face reaches further forward of the brain's middle than the skull does back


@dataclass(frozen=True, eq=False)
class Frame:
    """A rebinned scan, and where the head is in it."""

    sinogram: Sinogram
    to_patient: np.ndarray
    """From mm in the head's frame."""
    planes: int
    survey: np.ndarray
    """A coarse image of the top of the subject, over the scanner's whole width."""
    outline: np.ndarray
    """The bright part of the survey."""

    @property
    def affine(self) -> np.ndarray:
        """Of the networks' images."""
        affine = np.diag([PIXEL_MM, PIXEL_MM, PLANE_MM, 1])
        affine[:3, 3] = GRID.positions_mm(0)[0], GRID.positions_mm(1)[0], centred(self.planes, PLANE_MM)[0]
        return self.to_patient @ affine

    @property
    def is_cropped(self) -> bool:
        """Whether the scanner reaches past the frame."""
        return bool(np.ptp(self.sinogram.layout.plane_z_mm) > _LONGEST_MM)

    @property
    def from_scanner(self) -> np.ndarray:
        return np.linalg.inv(self.to_patient) @ self.sinogram.acquisition.to_patient

    @property
    def survey_mm(self) -> np.ndarray:
        """`[2, x, y]`: where the survey's pixels lie in the head's frame."""
        across = np.stack(np.meshgrid(_SURVEY.positions_mm(0), _SURVEY.positions_mm(1), indexing="ij"))
        return np.tensordot(self.from_scanner[:2, :2], across, 1) + self.from_scanner[:2, 3, None, None]

    def plane_shares(self) -> np.ndarray:
        """`[scanner's plane, frame's plane]`: how much of the first lies in the second."""
        layout, to_frame = self.sinogram.layout, self.from_scanner
        middles = to_frame[2, 2] * layout.plane_z_mm + to_frame[2, 3]
        shares = _overlaps(middles, layout.image_plane_mm, centred(self.planes, PLANE_MM), PLANE_MM)
        return shares * (layout.ring_pairs > 0)[:, None]

    def resample(self, values: np.ndarray, beam: ParallelBeam = BEAM) -> np.ndarray:
        """From the scanner's `[view, bin, tof, plane]` to even rays in the frame, and to its planes.

        Time of flight stays measured from the scanner's axis.
        """
        layout, to_frame, targets = self.sinogram.layout, self.from_scanner, np.array(beam.offsets_mm)
        shares = self.plane_shares()
        values = values.reshape(-1, layout.planes) @ (shares / np.maximum(shares.sum(0), 1e-6))
        normals = to_frame[:2, :2] @ [np.cos(layout.angles_rad), np.sin(layout.angles_rad)]
        offsets = layout.offsets_mm + (to_frame[:2, 3] @ normals)[:, None]
        across = _overlaps(offsets, np.gradient(layout.offsets_mm), targets, float(targets[1] - targets[0]))
        # Past the scanner's outermost bins, those bins go on.
        across[:, 0] += 1e-6 * (targets < offsets[:, :1])
        across[:, -1] += 1e-6 * (targets > offsets[:, -1:])
        views = (across / across.sum(1, keepdims=True)).swapaxes(1, 2) @ values.reshape(layout.views, layout.bins, -1)
        views = _mash(views.reshape(layout.views, len(targets), -1, self.planes), np.arctan2(*normals[::-1]), beam)
        return views[:, :, ::-1] if np.linalg.det(to_frame[:2, :2]) < 0 else views


def find_frame(sinogram: Sinogram) -> Frame:
    sinogram = _with_gaps(rebin(sinogram))
    layout, to_patient = sinogram.layout, sinogram.acquisition.to_patient
    values = sinogram.without_tof().normalised()[:, :, 0]
    heights = to_patient[2, 2] * layout.plane_z_mm + to_patient[2, 3]
    # Random coincidences fill every bin, so what counts is how far the subject stands out from the floor.
    totals = ndimage.uniform_filter1d(values.std((0, 1)) * np.sqrt(layout.ring_pairs.clip(0, 4)), 3)
    if not totals.max() > 0:
        raise InputError("the sinogram is empty: it holds no counts, or the same in every bin")
    top_mm = heights[totals > 0.3 * totals.max()].max()
    weights = layout.ring_pairs * (heights > top_mm - _CRANIUM_MM)
    survey = ndimage.gaussian_filter(fbp(_smoothed(values @ weights, layout), _SURVEY, layout.beam), 1.0)
    # A head that seems turned far may only have a dim face, which leaves its bright part wider than long.
    outlines = [_outline(survey, share) for share in _OUTLINE_SHARES]
    outline = next((one for one in outlines if abs(_place(one, to_patient)[1]) < _USUAL_YAW_RAD), outlines[0])
    middle_mm, yaw = _place(outline, to_patient)
    pose = np.eye(4)
    pose[:2, :2] = [[np.cos(yaw), -np.sin(yaw)], [np.sin(yaw), np.cos(yaw)]]
    pose[:2, 3] = middle_mm - FORWARD_MM * pose[:2, 1]
    low, high = heights.min(), heights.max()
    if high - low > _LONGEST_MM:
        high = min(high, top_mm + 50)
        low = max(low, high - _LONGEST_MM)
    pose[2, 3] = (low + high) / 2
    return Frame(sinogram, pose, 2 * round((high - low) / PLANE_MM / 2) + 1, survey, outline)


def _with_gaps(sinogram: Sinogram) -> Sinogram:
    """Mark the bins that are empty in every plane, amid others that are not: gaps between blocks of detectors."""
    totals = sinogram.counts.sum((2, 3))
    gaps = (totals == 0) & (ndimage.grey_closing(totals, (1, 7)) > 0.02 * totals.max())
    return replace(sinogram, sensitivity=sinogram.sensitivity * ~gaps[..., None, None]) if gaps.any() else sinogram


def _smoothed(values: np.ndarray, layout: Layout) -> np.ndarray:
    """With the floor taken off, whose edge would otherwise reconstruct as a bright ring."""
    values = ndimage.gaussian_filter1d(values, 4.0 / layout.central_bin_mm, axis=1)
    return values - np.median(values[:, [0, -1]])


def _place(outline: np.ndarray, to_patient: np.ndarray) -> tuple[np.ndarray, float]:
    """Its middle in mm, and how far its long axis is turned."""
    across = np.stack([_SURVEY.positions_mm(axis)[index] for axis, index in enumerate(np.nonzero(outline))])
    points = to_patient[:2, :2] @ across + to_patient[:2, 3:]
    (wide, skew), (_, long) = np.cov(points, bias=True)
    # A round head has no long axis, so the turn is drawn towards none.
    return points.mean(1), 0.5 * np.arctan2(-2 * skew, long - wide + 0.15 * (long + wide))


def _outline(survey: np.ndarray, share: float) -> np.ndarray:
    brightest = np.sort(survey, axis=None)[-300]  # 75 square cm: more than any lesion
    return largest_part(ndimage.binary_fill_holes(survey >= share * brightest))


def _overlaps(sources: np.ndarray, source_width: np.ndarray | float, targets: np.ndarray, width: float) -> np.ndarray:
    """`[..., source, target]`: the share of each source interval that lies in each target interval."""
    half = np.asarray(source_width, np.float32)[..., None] / 2
    apart = sources.astype(np.float32)[..., None] - targets.astype(np.float32)
    return np.maximum(np.minimum(apart + half, width / 2) - np.maximum(apart - half, -width / 2), 0) / (2 * half)


def _mash(views: np.ndarray, angles_rad: np.ndarray, beam: ParallelBeam) -> np.ndarray:
    """To the beam's angles. Half a turn on, a view is its own mirror image in both offset and time."""
    step_rad, count = np.pi / len(angles_rad), beam.shape[0]
    apart = (angles_rad[:, None] - np.array(beam.angles_rad) + np.pi / 2) % (2 * np.pi) - np.pi / 2
    same, opposite = (_overlaps(apart - turn, step_rad, np.zeros(1), np.pi / count)[..., 0] for turn in (0, np.pi))
    same, opposite = (np.tensordot(part / (same + opposite).sum(0), views, (0, 0)) for part in (same, opposite))
    return same + opposite[:, ::-1, ::-1]
