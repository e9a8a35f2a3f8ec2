"""Frames compressed with JPEG, JPEG-LS or JPEG 2000.

These decoders raise an error on a damaged frame, where GDCM, which pydicom and ITK would use, aborts the process.
"""

import struct

import imagecodecs
import numpy as np

_JPEG_START, _JPEG_2000_START = b"\xff\xd8", b"\xff\x4f\xff\x51"
_JPEG_LS_MARKER = 0xF7
_FRAME_MARKERS = {0xC0, 0xC1, 0xC2, 0xC3, _JPEG_LS_MARKER}


def decode(frame: bytes, rows: int, columns: int) -> np.ndarray | None:
    """The samples `[row, column]`; None, before anything is allocated, if the frame declares another size."""
    if frame.startswith(_JPEG_START):
        at = len(_JPEG_START)
        while (marker := frame[at + 1]) not in _FRAME_MARKERS:
            at += 1 if marker == 0xFF else 2 + int.from_bytes(frame[at + 2 : at + 4])  # a fill byte, or a segment
        shape = struct.unpack_from(">HHB", frame, at + 5)
        decoder = imagecodecs.jpegls_decode if marker == _JPEG_LS_MARKER else imagecodecs.jpeg8_decode
    else:
        right, bottom, left, top, samples = struct.unpack_from(">8x4I16xH", frame, frame.index(_JPEG_2000_START))
        shape, decoder = (bottom - top, right - left, samples), imagecodecs.jpeg2k_decode
    return decoder(frame) if shape == (rows, columns, 1) else None
