"""How large an image may be. Readers check a file's header against these before they allocate."""

import io
import math
from collections.abc import Sequence

from petac.errors import InputError

MAX_AXIS = 8192
MAX_VOXELS = 2**30  # 4,096 slices of 512 x 512
MAX_MATRIX = 2048  # pixels along one side of a CT slice


def check_voxels(shape: Sequence[int]) -> None:
    size = " x ".join(str(length) for length in shape)
    if min(shape) < 1:
        raise InputError(f"the image is empty ({size} voxels)")
    if max(shape) > MAX_AXIS or math.prod(int(length) for length in shape) > MAX_VOXELS:
        raise InputError(f"the image has {size} voxels; the limit is {MAX_VOXELS:,} in all and {MAX_AXIS:,} a side")


def spatial_shape(shape: Sequence[int]) -> tuple[int, ...]:
    """The three axes of a file that holds one slice or one volume within the limits."""
    if len(shape) < 2:
        raise InputError("the file holds a list of numbers, not an image")
    if (frames := math.prod(int(length) for length in shape[3:])) != 1:
        raise InputError(f"the file holds {frames} frames or channels; one is needed")
    spatial = tuple(int(length) for length in (*shape, 1)[:3])
    check_voxels(spatial)
    return spatial


def check_unpacked_size(stream: io.BufferedIOBase, limit_bytes: int) -> None:
    """Run a decompressing stream to its end, where its checksum is tested, without keeping what comes out."""
    while chunk := stream.read(2**20):
        limit_bytes -= len(chunk)
        if limit_bytes < 0:
            raise InputError("the file unpacks to more data than its header declares")
