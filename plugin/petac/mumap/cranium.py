"""The cranial cavity of a head CT, closed at the top where the CT stops short, and the layers that cover it."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from petac.errors import InputError
from petac.imaging.volume import Volume
from petac.mumap.fields import positions_mm, sample

_HEADROOM_MM = 95.0
_OPENING_MM = 13.0  # wider than the foramen magnum, and than the gaps that coarse pixels leave in thin bone
_SHELL_MM = 26.0
_COARSE = 4
_LEAST_SLICES = 5


@dataclass(frozen=True)
class Cavity:
    depth_mm: Volume
    """Distance from the skull's inner face, positive inside."""
    centre_mm: np.ndarray
    spread_mm: np.ndarray
    """The square root of its covariance, which carries one cavity onto another."""
    top_mm: float

    @classmethod
    def of(cls, mask: Volume) -> "Cavity":
        inside, spacing_mm = mask.values, mask.spacing_mm
        depth = ndimage.distance_transform_edt(inside, spacing_mm) - ndimage.distance_transform_edt(~inside, spacing_mm)
        depth -= np.sign(depth) * spacing_mm.min() / 2
        depth = ndimage.gaussian_filter(depth.astype(np.float32), 2.0 / spacing_mm)
        points = positions_mm(inside.shape, mask.affine)[:, inside]
        variances, axes = np.linalg.eigh(np.cov(points))
        spread = axes * np.sqrt(variances) @ axes.T
        return cls(mask.with_values(depth.astype(np.float16)), points.mean(1), spread, float(points[2].max()))


@dataclass(frozen=True)
class Head:
    hu: Volume
    cavity: Cavity
    cut_mm: float
    """The height at which the CT ends. Above it, only the cavity and the layers are known."""
    bone_mm: Volume
    """The vault's thickness near each point."""
    bone_hu: Volume
    skin_mm: Volume
    """From the skull's inner face to the air."""


def prepare_head(ct: Volume) -> Head:
    """From a CT whose axes run to the left, the back and the top of the head."""
    ct = ct.with_values(np.clip(ct.values, -1000, 3071).astype(np.float32))
    rough = ct.with_values(rough_cavity(ct.with_values(abs(ct.values - 35) < 55)))
    # Halving coarse pixels keeps the CT's own samples, so that later interpolation blurs no further.
    halves = np.where(ct.spacing_mm > 3.5, 2, 1) * [1, 1, 0] + [0, 0, 1]
    affine = ct.affine @ np.diag([*1 / halves, 1])
    points = positions_mm((np.array(ct.values.shape) - 1) * halves + 1, affine)
    hu = Volume(sample(ct, points), affine)
    inside = ndimage.binary_fill_holes((sample(rough, points) > 0.5) & (abs(hu.values - 80) < 170))
    if inside.any((0, 1)).sum() < _LEAST_SLICES:
        raise InputError("the CT shows no cranial cavity")
    cavity = Cavity.of(_close_vault(hu.with_values(inside)))
    layers = _measure_layers(hu, cavity, points[2])
    return Head(hu.with_values(hu.values.astype(np.float16)), cavity, float(points[2].max()), *layers)


def rough_cavity(brainlike: Volume) -> np.ndarray:
    """Above 0.5 in the highest large pool of the mask, grown just into the bone around it."""
    soft, spacing_mm = ndimage.binary_fill_holes(brainlike.values), brainlike.spacing_mm
    depth = ndimage.distance_transform_edt(soft, spacing_mm)
    pools, count = ndimage.label(depth > _OPENING_MM)
    if not count:
        return np.zeros(soft.shape, np.float32)
    height = np.broadcast_to(np.arange(pools.shape[2]) ** 2, pools.shape)
    brain = pools == 1 + np.argmax(ndimage.sum_labels(height, pools, np.arange(1, count + 1)))
    near = ndimage.distance_transform_edt(~brain, spacing_mm) < _OPENING_MM + 5
    # Growing through soft tissue alone reaches the poles of the brain, and cannot cross the skull.
    grown = ndimage.binary_dilation(brain, iterations=round(28 / spacing_mm.mean()), mask=soft & near)
    grown = ndimage.gaussian_filter(grown.astype(np.float32), 4.0 / spacing_mm) > 0.5
    return ndimage.gaussian_filter(grown.astype(np.float32), 3.5 / spacing_mm) * 2.5


def _close_vault(mask: Volume) -> Volume:
    """Go on from the last slice as an ellipsoid would, by shrinking its outline."""
    spacing_mm, last = mask.spacing_mm, mask.values[..., -1]
    areas = mask.values.sum((0, 1))
    closed = np.pad(mask.values, ((0, 0), (0, 0), (0, round(_HEADROOM_MM / spacing_mm[2]))))
    if not last.any():
        return Volume(closed, mask.affine)
    height_mm = 0.86 * np.sqrt(areas.max() * spacing_mm[0] * spacing_mm[1] / np.pi)
    left = areas[-1] / areas.max()
    centre = np.array(ndimage.center_of_mass(last))
    drift = (centre - ndimage.center_of_mass(mask.values[..., -_LEAST_SLICES])) / (_LEAST_SLICES - 1)
    outline = ndimage.gaussian_filter(last.astype(np.float32), 1.0)
    for above in range(1, closed.shape[2] - len(areas)):
        area = 1 - (np.sqrt(1 - left) + above * spacing_mm[2] / height_mm) ** 2
        if area < 0.005:
            break
        zoom = np.sqrt(left / area)
        moved = centre + drift * 8 * (1 - np.exp(-above / 8))
        shrunk = ndimage.affine_transform(outline, np.eye(2) * zoom, centre - zoom * moved, order=1)
        closed[..., len(areas) - 1 + above] = shrunk > 0.5
    return Volume(closed, mask.affine)


def _measure_layers(hu: Volume, cavity: Cavity, height_mm: np.ndarray) -> tuple[Volume, Volume, Volume]:
    """Local means over the upper skull, which reach smoothly into the part that the CT lacks."""
    slices = hu.values.shape[2]
    outside = -cavity.depth_mm.values[..., :slices].astype(np.float32)
    upper = height_mm > min(cavity.centre_mm[2] + 10, height_mm.max() - 12)
    shell = upper * (outside > 0) * (outside < _SHELL_MM) / (1 + abs(outside) / 80) ** 2
    # Shares of a shell that is cut off by the CT's sides would be too large, so each is a ratio to its inner part.
    face = shell * (outside < 8) / 8
    affine = hu.affine @ np.diag([_COARSE, _COARSE, _COARSE, 1])
    affine[:3, 3] += hu.spacing_mm * (_COARSE - 1) / 2

    def local(values: np.ndarray) -> np.ndarray:
        padding = [(0, full - size + -full % _COARSE) for full, size in zip(shape, values.shape, strict=True)]
        values = np.pad(values, padding)
        blocks = values.reshape([n for size in values.shape for n in (size // _COARSE, _COARSE)]).sum((1, 3, 5))
        near = ndimage.gaussian_filter(blocks, 12 / (_COARSE * hu.spacing_mm), mode="constant")
        return near + 0.03 * blocks.mean()

    shape, bone = cavity.depth_mm.values.shape, shell * (hu.values > 300)
    tissue = shell * np.clip(1 + hu.values / 900, 0, 1)
    bone_mm, bone_hu, skin_mm = (
        local(bone) / local(face),
        local(bone * hu.values) / local(bone),
        local(tissue) / local(face),
    )
    return Volume(bone_mm, affine), Volume(bone_hu, affine), Volume(skin_mm, affine)
