# mypy: allow-untyped-defs, disable-error-code="call-arg, call-overload, var-annotated"
"""The inner loop of oblique and time-of-flight projection.

All planes and time-of-flight bins of one view and bin share one line in x and y. So that line is walked once, with
every image plane in the SIMD lanes, and summed into a few slabs along its length. Each tilt and time-of-flight bin is
then a short sum of slabs, each shifted along z: far less work than a walk of its own.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit, types
from numba.extending import intrinsic

from petac.tomo.kernels import FRACTION_BITS, ONE
from petac.tomo.lanes import Vector, load, multiply_add, store, zeros

Width = tuple[int, ...]


class Rays(NamedTuple):
    """One of tomo's bundles, and where its steps fall among the slabs."""

    table: np.ndarray
    step_mm: np.ndarray
    strides: tuple[int, int]
    slabs: np.ndarray
    """`[ray]`: the position at step 0, in slabs from the first one's outer edge, and its change a step."""
    chord_mm: np.ndarray
    """`[ray]`: from detector to detector, in x and y."""


class Tilts(NamedTuple):
    """How slabs make the sinogram's rows: one for each time-of-flight bin and segment."""

    slab_mm: np.ndarray
    """`[slab]`: its centre's u."""
    tof_weights: np.ndarray
    """`[tof, slab]`"""
    tof_slabs: np.ndarray
    """`[tof]`: the first and last + 1 slab with any weight."""
    rise_planes: np.ndarray
    """`[segment]`: from detector to detector, in image planes."""
    segments: np.ndarray
    """`[segment]`: its first plane in the sinogram and in the image, its step in the image, and its planes."""
    plane_mm: float
    lanes: int
    margin: int
    """Zeros on each side of a row of lanes, enough for the largest shift."""


@njit(inline="always")
def _walk_slab(
    image: np.ndarray, slab: np.ndarray, rays: Rays, ray: int, steps: range, chunks: int, width: Width, adjoint: bool
) -> None:
    along, across = rays.strides[0] * chunks, rays.strides[1] * chunks
    slope = rays.table[ray, 4]
    for chunk in range(chunks):
        position = rays.table[ray, 3] + steps.start * slope
        lower, upper = load(slab, chunk, width) if adjoint else zeros(width), zeros(width)
        for step in steps:
            at = step * along + (position >> FRACTION_BITS) * across + chunk
            share = np.float32(position & (ONE - 1)) * np.float32(1 / ONE)
            if adjoint:
                store(image, at, multiply_add(lower, np.float32(1) - share, load(image, at, width)))
                store(image, at + across, multiply_add(lower, share, load(image, at + across, width)))
            else:
                lower = multiply_add(load(image, at, width), np.float32(1) - share, lower)
                upper = multiply_add(load(image, at + across, width), share, upper)
            position += slope
        if not adjoint:
            store(slab, chunk, multiply_add(lower, np.float32(1), upper))


@intrinsic
def _load_from(_, flat, start, width):
    """Like `lanes.load`, but from any element on."""
    vector = Vector(len(width))

    def emit(context, builder, _, arguments):
        first = builder.gep(context.make_array(flat)(context, builder, arguments[0]).data, [arguments[1]])
        return builder.load(builder.bitcast(first, vector.llvm.as_pointer()), align=4)

    return vector(flat, types.intp, width), emit


@njit(inline="always")
def _add_shifted(total, flat: np.ndarray, start: int, shift: np.float32, weight: np.float32, width: Width):
    """total + weight x the lanes from `start + shift` on, for a shift that is not negative."""
    whole = np.int32(shift)
    share = (shift - np.float32(whole)) * weight
    total = multiply_add(_load_from(flat, start + whole, width), weight - share, total)
    return multiply_add(_load_from(flat, start + whole + 1, width), share, total)


@njit(nogil=True, cache=True, _nrt=False, error_model="numpy")
def project_rays(
    image: np.ndarray,
    sinogram: np.ndarray,
    rays: Rays,
    part: tuple[int, int],
    tilts: Tilts,
    slabs: np.ndarray,
    rows: np.ndarray,
    width: Width,
    adjoint: bool,
) -> None:
    """`image` is flat `[x, y, lanes]` and `sinogram` is `[ray, tof, plane]`; `slabs` and `rows` are zeroed scratch."""
    margin, chunks, pitch = tilts.margin, tilts.lanes // len(width), tilts.lanes + 2 * tilts.margin
    tof_bins, segments = len(tilts.tof_weights), len(tilts.segments)
    for ray in range(part[0], part[1]):
        values = sinogram[rays.table[ray, 0]]
        first, end = rays.table[ray, 1], rays.table[ray, 2]
        origin, change = rays.slabs[ray, 0], rays.slabs[ray, 1]
        one, other = origin + first * change, origin + (end - 1) * change
        # A step on the very edge between two slabs may fall to either.
        low, high = max(int(min(one, other) - 1e-6), 0), min(int(max(one, other) + 1e-6) + 1, len(tilts.slab_mm))
        per_chord = np.float32(1) / rays.chord_mm[ray]

        if not adjoint:
            for slab in range(low, high):
                steps = _steps(slab, origin, change, first, end)
                _walk_slab(image, slabs[slab * pitch + margin :], rays, ray, steps, chunks, width, False)

        for segment in range(segments):
            plane, lane, step, planes = tilts.segments[segment]
            slope = tilts.rise_planes[segment] * per_chord
            length = rays.step_mm[ray] * np.float32(math.sqrt(1 + (slope * tilts.plane_mm) ** 2))
            for tof in range(tof_bins):
                row = rows[(tof * segments + segment) * pitch + margin + lane :]
                if adjoint:
                    for index in range(planes):
                        row[np.uint64(index * step)] = values[tof, np.uint64(plane + index)] * length
                    continue
                for chunk in range(((planes - 1) * step) // len(width) + 1):
                    total = zeros(width)
                    for slab in range(max(low, tilts.tof_slabs[tof, 0]), min(high, tilts.tof_slabs[tof, 1])):
                        at = np.uint64(slab)
                        shift = np.float32(margin) - tilts.slab_mm[at] * slope
                        start = slab * pitch + lane + chunk * len(width)
                        total = _add_shifted(total, slabs, start, shift, tilts.tof_weights[tof, at], width)
                    store(row, chunk, total)
                for index in range(planes):
                    values[tof, np.uint64(plane + index)] = row[np.uint64(index * step)] * length

        if adjoint:
            for slab in range(low, high):
                lever = tilts.slab_mm[slab] * per_chord
                for chunk in range(chunks):
                    total = zeros(width)
                    for tof in range(tof_bins):
                        weight = tilts.tof_weights[tof, slab]
                        for segment in range(segments if weight else 0):
                            shift = np.float32(margin) + lever * tilts.rise_planes[np.uint64(segment)]
                            start = (tof * segments + segment) * pitch + chunk * len(width)
                            total = _add_shifted(total, rows, start, shift, weight, width)
                    store(slabs, chunk, total)
                _walk_slab(image, slabs, rays, ray, _steps(slab, origin, change, first, end), chunks, width, True)


@njit(inline="always")
def _steps(slab: int, origin: float, change: float, first: int, end: int) -> range:
    """The ray's steps that fall in a slab."""
    one, other = math.ceil((slab - origin) / change), math.ceil((slab + 1 - origin) / change)
    return range(max(min(one, other), first), min(max(one, other), end))
