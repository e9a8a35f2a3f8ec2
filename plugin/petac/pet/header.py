"""What the header of a sinogram, STIR's or Siemens's, says of its geometry and of where its numbers lie."""

import itertools
import math
from dataclasses import dataclass, replace

from petac.errors import InputError
from petac.imaging.interfile import Header
from petac.pet.layout import Layout, Segment
from petac.pet.limits import check_axes
from petac.pet.scanner import Scanner, known_scanner

_STIR_AXES = ("tangentialcoordinate", "view", "axialcoordinate", "segment", "timingpositions")
_ENDS = ("lower", "upper")
_SIEMENS_BINS = ("bin", "x", "sinogramprojections")


@dataclass(frozen=True)
class Block:
    """All segments of one frame and one time-of-flight bin, from a byte offset on."""

    offset: int
    tof: int
    scale: float = 1.0


@dataclass(frozen=True)
class Storage:
    layout: Layout
    segments: tuple[Segment, ...]
    """In the file's order."""
    views_first: bool
    """Whether a segment is stored `[view, plane, bin]`, and not `[plane, view, bin]`."""
    prompts: tuple[Block, ...]
    delayeds: tuple[Block, ...] = ()


def read_storage(header: Header) -> Storage:
    _require_pet_sinogram(header)
    try:
        return _siemens_storage(header) if _is_siemens(header) else _stir_storage(header)
    except InputError as error:
        raise (error if str(error).startswith(f"{header.file.name}: ") else header.error(str(error))) from None


def _is_siemens(header: Header) -> bool:
    return "SMS-MI version number" in header or "segment table" in header


def _require_pet_sinogram(header: Header) -> None:
    if header.word("imaging modality") in ("nucmed", "nm", "spect") or header.word("type of data") == "tomographic":
        raise header.error("it holds SPECT data, not a PET sinogram")
    if header.word("data format") == "coincidencelist":
        raise header.error("it holds list-mode data, not a PET sinogram: histogram it first")
    if "number of normalization components" in header:
        raise header.error("it holds Siemens's normalisation components, not a PET sinogram: expand them first")
    if header.word("PET data type") == "image" or header.word("matrix axis label [3]") == "z":
        raise header.error("it holds an image, not a PET sinogram")
    if header.word("compression") == "on":
        raise header.error("the sinogram is compressed: uncompress it with Siemens's intfcompr")
    geometry = "Scanner geometry (BlocksOnCylindrical/Cylindrical/Generic)"
    if header.word(geometry) not in ("", "cylindrical"):
        raise header.error(f"the scanner is not cylindrical: its geometry is {header.text(geometry)}")


def _read_scanner(header: Header) -> Scanner:
    """The header's own numbers come first; a scanner that it names supplies the rest."""
    name = header.text("originating system") or header.text("Scanner type") or "unknown"
    preset = known_scanner(name) or known_scanner(header.text("Scanner type"))
    base = preset or Scanner(name, 0, 0, 0.0, 0.0, 0, 0.0, depth_mm=0.0)

    def required(key: str, known: float, scale: float = 1) -> float:
        if value := scale * (header.positive(key) or 0) or known:
            return value
        raise header.error(f"'{key}' is missing, and petac does not know the scanner {name!r}")

    inner_mm = required("Inner ring diameter (cm)", base.radius_mm - base.depth_mm, 5)
    depth_mm = 10 * header.number("Average depth of interaction (cm)", -1.0)
    depth_mm = depth_mm if depth_mm >= 0 else base.depth_mm
    low, high = (header.positive(f"energy window {end} level", f"energy window {end} level (keV)") for end in _ENDS)
    return replace(
        base,
        rings=int(required("Number of rings", base.rings)),
        detectors=int(required("Number of detectors per ring", base.detectors)),
        radius_mm=round(inner_mm + depth_mm, 6),
        depth_mm=round(depth_mm, 6),
        ring_spacing_mm=round(required("Distance between rings (cm)", base.ring_spacing_mm, 10), 6),
        bins=int(header.positive("Maximum number of non-arc-corrected bins") or base.bins),
        bin_mm=round(10 * (header.positive("Default bin size (cm)") or 0) or base.bin_mm, 6),
        view_offset_deg=header.number("View offset (degrees)", base.view_offset_deg if _is_siemens(header) else 0.0),
        tof_bins=int(header.positive("Maximum number of (unmashed) TOF time bins") or base.tof_bins),
        tof_bin_ps=header.positive("Size of unmashed TOF time bins (ps)", "Size of timing bin (ps)") or base.tof_bin_ps,
        tof_fwhm_ps=header.positive("TOF timing resolution (ps)", "Timing resolution (ps)") or base.tof_fwhm_ps,
        energy_resolution=_energy_resolution(header) or base.energy_resolution,
        window_kev=(low, high) if low and high else base.window_kev,
    )


def _energy_resolution(header: Header) -> float | None:
    """STIR wants a fraction. SimPET writes keV, and no detector is as good as 35 keV or as bad as 35 %."""
    if (width := header.positive("Energy resolution")) is None:
        return None
    reference_kev = header.positive("Reference energy (in keV)") or 511
    return width / (1 if width < 1 else 100 if width < 35 else reference_kev) * math.sqrt(reference_kev / 511)


def _arc_bin_mm(header: Header, scanner: Scanner) -> float | None:
    """STIR takes a header that lists no corrections as arc-corrected, unless it is Siemens's."""
    applied = header.words("applied corrections")
    if not any("arc" in name for name in applied) and (applied or _is_siemens(header)):
        return None
    own_cm = header.positive("effective central bin size (cm)")
    own_mm = 10 * own_cm if own_cm else header.positive("scale factor (mm/pixel)")
    if not (bin_mm := own_mm or scanner.bin_mm):
        raise header.error("the sinogram is arc-corrected, but 'effective central bin size (cm)' is missing")
    return round(bin_mm, 6)


def _tof_bin_ps(header: Header, scanner: Scanner, tof_bins: int) -> float:
    if tof_bins == 1:
        return 0.0
    mash = header.positive("TOF mashing factor") or max(scanner.tof_bins // tof_bins, 1)
    if scanner.tof_bins > 1 and tof_bins * mash > scanner.tof_bins:
        raise header.error(f"{tof_bins} TOF bins mashed by {mash:g} do not match the scanner's {scanner.tof_bins}")
    return mash * scanner.tof_bin_ps


def _layout(header: Header, scanner: Scanner, views: int, bins: int, segments: list[Segment], tof_bins: int) -> Layout:
    check_axes(views=views, bins=bins, rings=scanner.rings, segments=len(segments), tof_bins=tof_bins)
    ordered = tuple(sorted(segments, key=lambda segment: segment.mean_difference))
    if any(one.max_difference >= other.min_difference for one, other in itertools.pairwise(ordered)):
        raise header.error("its segments overlap in ring difference")
    tof_bin_ps = _tof_bin_ps(header, scanner, max(tof_bins, 1))
    return Layout(scanner, views, bins, ordered, _arc_bin_mm(header, scanner), tof_bins, tof_bin_ps)


def block_bytes(header: Header, layout: Layout) -> int:
    return layout.views * layout.bins * layout.planes * header.dtype.itemsize


def _stir_storage(header: Header) -> Storage:
    dimensions = min(header.integer("number of dimensions"), 6)
    labels = tuple(header.word(f"matrix axis label [{axis + 1}]") for axis in range(dimensions))
    views_first = labels[1:3] == ("axialcoordinate", "view")
    usual = (labels[0], labels[2], labels[1], *labels[3:]) if views_first else labels
    if usual not in (_STIR_AXES[:4], _STIR_AXES):
        raise header.error(f"it is not a PET sinogram: its axes are {', '.join(label or '?' for label in labels)}")
    size = {label: f"matrix size [{axis + 1}]" for axis, label in enumerate(labels)}
    lows, highs = (header.integers(f"{end} ring difference per segment") for end in ("minimum", "maximum"))
    planes = header.integers(size["axialcoordinate"])
    if not len(lows) == len(highs) == len(planes) == header.integer(size["segment"]):
        raise header.error("its lists of ring differences and planes do not match its number of segments")
    segments = [Segment(*numbers) for numbers in zip(lows, highs, planes, strict=True)]
    tof_bins = header.integer(size["timingpositions"]) if dimensions == 5 else 1
    views, bins = header.integer(size["view"]), header.integer(size["tangentialcoordinate"])
    layout = _layout(header, _read_scanner(header), views, bins, segments, tof_bins)

    order = list(range(tof_bins))
    if header.words("TOF bin order"):
        order = [position + tof_bins // 2 for position in header.integers("TOF bin order")]
        if sorted(order) != list(range(tof_bins)):
            raise header.error(f"'TOF bin order' must name each of the {tof_bins} bins once, with 0 at the centre")
    blocks, offset, step = [], 0, block_bytes(header, layout)
    for frame in range(1, header.count("number of time frames") + 1):
        offset = header.integer(f"data offset in bytes[{frame}]", offset)
        key = f"image scaling factor[{frame}]"
        scale, *others = set(header.numbers(key)) if header.words(key) else {1.0}
        if others or scale <= 0:
            raise header.error(f"'{key}' must be one number above 0")
        blocks += [Block(offset + index * step, tof, scale) for index, tof in enumerate(order)]
        offset += tof_bins * step
    return Storage(layout, tuple(segments), views_first, tuple(blocks))


def _siemens_storage(header: Header) -> Storage:
    """Segments run 0, -1, +1... and time-of-flight bins 0, +1, -1...; the delayeds follow the prompts."""
    if header.word("matrix axis label [1]") not in _SIEMENS_BINS:
        raise header.error(f"it is not a PET sinogram: its first axis is {header.text('matrix axis label [1]')!r}")
    scanner = _read_scanner(header)
    check_axes(rings=scanner.rings)
    span, last = header.integer("axial compression"), header.integer("maximum ring difference")
    if span < 1 or not 0 <= last < scanner.rings:
        raise header.error(f"span {span} and maximum ring difference {last} do not fit {scanner.rings} rings")
    segments = sorted(
        Layout.of(scanner, span, last, bins=1).segments,
        key=lambda segment: (abs(segment.mean_difference), segment.mean_difference),
    )
    if header.integers("segment table") != [segment.planes for segment in segments]:
        raise header.error(f"its segment table does not match span {span} and maximum ring difference {last}")
    tof_bins = header.integer("number of TOF time bins", 1)
    views, bins = header.integer("matrix size [2]"), header.integer("matrix size [1]")
    layout = _layout(header, scanner, views, bins, segments, tof_bins)

    sets = range(1, header.count("number of scan data types") + 1)
    delayed = [header.word(f"scan data type description [{index}]") in ("randoms", "delayeds") for index in sets]
    stored_bins = 1 if delayed.count(False) == tof_bins else tof_bins  # a data set is one TOF bin, or all of them
    if delayed.count(False) * stored_bins != tof_bins or delayed.count(True) > 1:
        raise header.error(f"its {len(sets)} scan data types do not match {tof_bins} TOF bins and one set of delayeds")
    prompts: list[int] = []
    delayeds: list[int] = []
    offset, step = 0, block_bytes(header, layout)
    for index, is_delayed in zip(sets, delayed, strict=True):
        offset = header.integer(f"data offset in bytes [{index}]", offset)
        for _ in range(1 if is_delayed else stored_bins):
            (delayeds if is_delayed else prompts).append(offset)
            offset += step
    order = sorted(range(tof_bins), key=lambda tof: (abs(tof - tof_bins // 2), -tof))
    return Storage(
        layout,
        tuple(segments),
        views_first=False,
        prompts=tuple(Block(offset, tof) for offset, tof in zip(prompts, order, strict=True)),
        delayeds=tuple(Block(offset, 0) for offset in delayeds),
    )
