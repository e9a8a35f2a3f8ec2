"""A sinogram's numbers, read one segment at a time, so that a file larger than memory can be rebinned."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from petac.errors import InputError
from petac.imaging.interfile import File, Header
from petac.pet.acquisition import Acquisition, read_acquisition
from petac.pet.header import Block, Storage, block_bytes, read_storage
from petac.pet.layout import Layout, Segment
from petac.pet.limits import check_size
from petac.pet.rebin import image_planes_of

Piece = tuple[int, Segment, np.ndarray]
"""A time-of-flight bin, a segment, and its values `[view, bin, plane]`."""


@dataclass(frozen=True, eq=False)
class Stored:
    """A file's values, summed over its frames and perhaps rebinned, before anything is made of them."""

    name: str
    values: np.ndarray
    layout: Layout
    """The file's own, even if the values were rebinned."""
    plane_totals: np.ndarray
    """Of the file's own planes."""
    acquisition: Acquisition
    delayeds: np.ndarray | None = None


def read_interfile(header: Header, rebinned: bool) -> Stored:
    if "Multi" in header:
        return _read_frames(header, rebinned)
    storage, name = read_storage(header), header.file.name
    layout = storage.layout
    check_size(layout, len(storage.prompts) // layout.tof_bins, rebinned, name)
    offsets = sorted(block.offset for block in storage.prompts + storage.delayeds)
    if np.any(np.diff(offsets) < block_bytes(header, layout)):
        raise header.error("its data offsets make its data sets overlap")
    file = header.data_file(offsets[0], offsets[-1] + block_bytes(header, layout))
    acquisition = read_acquisition(header)
    values, totals = gather(_pieces(header, file, storage, storage.prompts), layout, rebinned, name)
    delayeds = None
    if storage.delayeds:
        delayeds, _ = gather(_pieces(header, file, storage, storage.delayeds), layout.without_tof(), rebinned, name)
    return Stored(name, values, layout, totals, acquisition, delayeds)


def gather(pieces: Iterable[Piece], layout: Layout, rebinned: bool, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The sum of the pieces, and of each of the layout's planes."""
    values = np.zeros((layout.rebinned() if rebinned else layout).shape, np.float32)
    totals, planes, peak = np.zeros(layout.planes), layout.segment_planes, 0.0
    for tof, segment, piece in pieces:
        peak = np.max([peak, piece.max(), -float(piece.min())])
        if not np.isfinite(peak):
            raise InputError(f"{name} holds NaN or infinite values, or its byte order or number format is wrong")
        if peak > 1e30 and not rebinned:
            piece = np.clip(piece, -1e30, 1e30)  # some normalisation files mark gaps with the largest float
        elif peak > 1e30:
            raise InputError(f"{name} holds values above 1e30: its byte order or number format is wrong")
        values[:, :, tof, image_planes_of(segment, layout) if rebinned else planes[segment]] += piece
        totals[planes[segment]] += piece.sum(axis=(0, 1), dtype=np.float64)
    return values, totals


def _pieces(header: Header, file: File, storage: Storage, blocks: tuple[Block, ...]) -> Iterator[Piece]:
    views, bins, dtype = storage.layout.views, storage.layout.bins, header.dtype
    with file.open("rb") as stream:
        for block in sorted(blocks, key=lambda block: block.offset):
            stream.seek(block.offset)
            for segment in storage.segments:
                size = views * bins * segment.planes * dtype.itemsize
                if len(content := stream.read(size)) < size:
                    raise header.error(f"{file.name} is truncated")
                flat = np.frombuffer(content, dtype)
                if block.scale != 1:
                    flat = flat * np.float64(block.scale)
                if storage.views_first:
                    yield block.tof, segment, flat.reshape(views, -1, bins).transpose(0, 2, 1)
                else:
                    yield block.tof, segment, flat.reshape(-1, views, bins).transpose(1, 2, 0)


def frame_headers(header: Header) -> list[Header]:
    """The frames that one of STIR's `Multi` headers lists."""
    sets = range(1, header.count("total number of data sets") + 1)
    return [Header.read(header.named_file(f"data set[{index}]")) for index in sets]


def _read_frames(header: Header, rebinned: bool) -> Stored:
    frames = frame_headers(header)
    if any("Multi" in frame for frame in frames):
        raise header.error("a frame cannot itself be a list of frames")
    storages = [read_storage(frame) for frame in frames]
    acquisitions = [read_acquisition(frame) for frame in frames]
    layout = storages[0].layout
    if any(storage.layout != layout for storage in storages) or len({replace(a, frames=()) for a in acquisitions}) > 1:
        raise header.error("its frames differ in geometry, bed position or corrections, so they cannot be summed")
    check_size(layout, sum(len(storage.prompts) for storage in storages) // layout.tof_bins, rebinned, header.file.name)
    total = read_interfile(frames[0], rebinned)
    for frame in frames[1:]:
        stored = read_interfile(frame, rebinned)
        if (total.delayeds is None) != (stored.delayeds is None):
            raise header.error("only some of its frames have delayeds")
        for name in ("values", "plane_totals", "delayeds"):
            if (array := getattr(total, name)) is not None:
                array += getattr(stored, name)
    times = sum((one.frames for one in acquisitions), ()) if all(one.frames for one in acquisitions) else ()
    return replace(total, name=header.file.name, acquisition=replace(total.acquisition, frames=times))
