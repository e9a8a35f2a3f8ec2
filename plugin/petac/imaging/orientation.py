"""Flip and transpose a volume's axes. Every voxel stays where it is in the patient, and nothing is copied."""

import numpy as np
from nibabel.orientations import apply_orientation, inv_ornt_aff, io_orientation

from petac.imaging.volume import Volume


def reorient_like(volume: Volume, affine: np.ndarray) -> Volume:
    """The volume with each axis running as nearly as it can along the same axis of `affine`."""
    turn = io_orientation(np.linalg.inv(_unit_axes(affine)) @ _unit_axes(volume.affine))
    return Volume(apply_orientation(volume.values, turn), volume.affine @ inv_ornt_aff(turn, volume.values.shape))


def to_lps(volume: Volume) -> Volume:
    """Axes towards the patient's left, back and head."""
    return reorient_like(volume, np.eye(4))


def axial_last(volume: Volume) -> Volume:
    """The head-to-foot axis last, and the other two in their own order."""
    axial = int(np.argmax(io_orientation(volume.affine)[:, 0] == 2))
    order = [*(axis for axis in range(3) if axis != axial), axial]
    return Volume(volume.values.transpose(order), volume.affine[:, [*order, 3]])


def _unit_axes(affine: np.ndarray) -> np.ndarray:
    return affine / np.append(np.linalg.norm(affine[:3, :3], axis=0), 1)
