"""A label as the viewer holds it: a byte for each displayed voxel, by slice, row and column, sent as gzip."""

import gzip
import zlib

import numpy as np

from petac.errors import InputError
from petac.imaging.orientation import reorient_like, to_lps
from petac.imaging.volume import Volume
from petac.server.case import LABELS, Kind


def pack(label: Volume) -> bytes:
    return gzip.compress(to_lps(label).values.astype(np.uint8).tobytes(order="F"), compresslevel=1)


def unpack(packed: bytes, image: Volume, kind: Kind) -> Volume:
    """The label on the image's own grid."""
    shown = to_lps(image)
    inflater = zlib.decompressobj(wbits=31)
    try:
        voxels = inflater.decompress(packed, shown.values.size + 1)
    except zlib.error:
        raise InputError("the label is damaged, or not gzip") from None
    if len(voxels) != shown.values.size or not inflater.eof:
        raise InputError(f"the label must have one byte for each of the case's {shown.values.size:,} voxels")
    values = np.frombuffer(voxels, np.uint8).reshape(shown.values.shape, order="F")
    if values.max() > len(LABELS[kind]):
        raise InputError(f"the label holds the value {values.max()}, which has no name")
    return image.with_values(reorient_like(shown.with_values(values), image.affine).values)
