"""The size that a compressed frame declares for itself.

GDCM trusts it to match the DICOM header. Where it does not, GDCM returns a scrambled image or aborts the process.
"""

import struct

_JPEG_START, _JPEG_2000_START = b"\xff\xd8", b"\xff\x4f\xff\x51"
_FRAME_MARKERS = {0xC0, 0xC1, 0xC2, 0xC3, 0xF7}  # baseline, extended, progressive, lossless, JPEG-LS


def declared_shape(frame: bytes) -> tuple[int, int, int, int]:
    """Rows, columns, samples a pixel and bytes a sample, of any JPEG, JPEG-LS or JPEG 2000 frame."""
    if frame.startswith(_JPEG_START):
        at = len(_JPEG_START)
        while (marker := frame[at + 1]) not in _FRAME_MARKERS:
            at += 1 if marker == 0xFF else 2 + int.from_bytes(frame[at + 2 : at + 4])  # a fill byte, or a segment
        bits, rows, columns, samples = struct.unpack_from(">BHHB", frame, at + 4)
        return rows, columns, samples, (bits + 7) // 8
    right, bottom, left, top, samples, depth = struct.unpack_from(">8x4I16xHB", frame, frame.index(_JPEG_2000_START))
    return bottom - top, right - left, samples, (depth & 0x7F) // 8 + 1
