"""One asymmetric patient, stored as scanners store each way of lying, and ways to compare by place in the patient."""

import subprocess

import numpy as np
from hypothesis import strategies as st

from petac.imaging.volume import Volume
from tests.server.phantoms import AFFINE, ct

FLIPS = {"HFS": (), "FFS": (0, 2), "HFP": (0, 1), "FFP": (1, 2)}
"""The axes that run against the patient's left, back and head."""


def at(*index):
    return (AFFINE @ (*index, 1))[:3]


IMPLANT_MM = at(39, 16, 1)
BEAD_MM = at(15, 20, 3)
"""A bright spot on one slice only, to the patient's right and front. It is too faint to be taken for metal."""


def patient():
    volume = ct()
    volume.values[14:17, 19:22, 3] = 900
    return volume


def flipped(volume, axes):
    affine = volume.affine.copy()
    for axis in axes:
        affine[:3, 3] += affine[:3, axis] * (volume.values.shape[axis] - 1)
        affine[:3, axis] *= -1
    return Volume(np.flip(volume.values, axes), affine)


@st.composite
def orientations(draw):
    """Functions that store a volume with its axes flipped and swapped, and move no voxel in the patient."""
    axes, order = tuple(draw(st.sets(st.integers(0, 2)))), draw(st.permutations(range(3)))

    def turn(volume):
        volume = flipped(volume, axes)
        return Volume(volume.values.transpose(order), volume.affine[:, [*order, 3]])

    return turn


def voxels(rows):
    """Rows of a position in mm and a value, as a set."""
    return {tuple(row) for row in np.round(np.asarray(rows, float) + 1e-4, 1).tolist()}


def voxels_of(label):
    indices = np.argwhere(label.values)
    return voxels(np.column_stack([label.position_mm(indices), label.values[label.values > 0]]))


def plane_positions_mm(origin, orientation, spacing, rows, columns):
    across, down = np.reshape(np.array(orientation, float), (2, 3)) * np.array(spacing, float)[::-1, None]
    return np.array(origin, float) + np.outer(columns, across) + np.outer(rows, down)


def voxels_of_seg(seg):
    """Read from the standard's attributes, without the library that wrote them."""
    shared, found = seg.SharedFunctionalGroupsSequence[0], set()
    count = int(seg.NumberOfFrames) * seg.Rows * seg.Columns
    planes = np.unpackbits(np.frombuffer(seg.PixelData, np.uint8), count=count, bitorder="little")
    for plane, own in zip(planes.reshape(-1, seg.Rows, seg.Columns), seg.PerFrameFunctionalGroupsSequence, strict=True):
        positions = plane_positions_mm(
            own.PlanePositionSequence[0].ImagePositionPatient,
            shared.PlaneOrientationSequence[0].ImageOrientationPatient,
            shared.PixelMeasuresSequence[0].PixelSpacing,
            *np.nonzero(plane),
        )
        number = own.SegmentIdentificationSequence[0].ReferencedSegmentNumber
        found |= voxels([(*position, number) for position in positions])
    return found


def dciodvfy_errors(dataset, folder):
    dataset.save_as(folder / "checked.dcm", write_like_original=False)
    said = subprocess.run(["dciodvfy", folder / "checked.dcm"], capture_output=True, text=True, errors="replace").stderr
    return [line for line in said.splitlines() if line.startswith("Error")]
