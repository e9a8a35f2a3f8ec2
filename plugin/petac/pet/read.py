"""Read a sinogram from an Interfile header, a zip or a bare array."""

import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from petac.errors import InputError
from petac.imaging.interfile import MAX_DATA_SETS, File, Header
from petac.pet.arrays import ARRAY_SUFFIXES, read_array
from petac.pet.layout import Layout
from petac.pet.rebin import sum_planes
from petac.pet.sensitivity import are_counts, efficiencies, holds_sums, live_bins, smooth_delayeds
from petac.pet.sinogram import Sinogram
from petac.pet.stored import Stored, frame_headers, read_interfile

ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, UnicodeDecodeError, OSError)
"""bzip2 reports damage as an OSError."""
HEADER_SUFFIXES = (".hs", ".hdr")
_ROLES = {"randoms": r"random|delayed", "norm": r"norm(?!al(?!i[sz]ation))"}


def read_sinogram(
    path: Path,
    scanner: str | None = None,
    *,
    randoms: Path | None = None,
    norm: Path | None = None,
    rebinned: bool = False,
) -> Sinogram:
    """Frames are summed. `rebinned` rebins while reading, so that the whole file is never in memory.

    `scanner`, a name or a template header, gives a bare array its geometry. A zip may bring its own randoms and
    normalisation, in headers with those words in their names.
    """
    others = {role: Path(given) for role, given in (("randoms", randoms), ("norm", norm)) if given is not None}
    with _opened(Path(path)) as files:
        notes = _assumptions(files["prompts"], scanner)
        stored = {role: _read(file, role, scanner, rebinned) for role, file in files.items() if role not in others}
    for role, given in others.items():
        with _opened(given) as files:
            stored[role] = _read(files["prompts"], role, scanner, rebinned)
    return _assemble(stored["prompts"], stored.get("randoms"), stored.get("norm"), rebinned, notes)


@contextmanager
def _opened(path: Path) -> Iterator[dict[str, File]]:
    """The files by role. A zip is read in place: nothing is extracted."""
    if not path.is_file():
        raise InputError(
            f"{path.name} is a folder: give the sinogram's header" if path.is_dir() else f"{path} does not exist"
        )
    if path.suffix.lower() != ".zip":
        yield {"prompts": path}
        return
    try:
        with zipfile.ZipFile(path) as archive:
            yield _zipped_headers(archive, path.name)
    except ZIP_FAULTS as error:
        raise InputError(f"{path.name} is empty, truncated or not a zip that can be read ({error})") from None


def _zipped_headers(archive: zipfile.ZipFile, name: str) -> dict[str, File]:
    if any(member.flag_bits & 1 for member in archive.infolist()):
        raise InputError(f"{name} is encrypted")
    members = [member for member in archive.namelist() if not re.search(r"(^|/)(__MACOSX/|\._)", member)]
    names = [member for member in members if member.lower().endswith(HEADER_SUFFIXES)]
    if not 0 < len(names) <= MAX_DATA_SETS:
        raise InputError(f"{name} holds {len(names) or 'no'} Interfile headers of sinograms (.hs or .hdr)")
    files: list[File] = [zipfile.Path(archive, member) for member in names]
    lists = [header for file in files if len(files) > 1 and "Multi" in (header := Header.read(file))]
    frames = {str(frame.file) for header in lists[:1] for frame in frame_headers(header)}
    files = [file for file in files if str(file) not in frames]
    roles: dict[str, File] = {}
    for file in files:
        named = (role for role, pattern in _ROLES.items() if len(files) > 1 and re.search(pattern, file.name.lower()))
        if roles.setdefault(next(named, "prompts"), file) is not file:
            break
    else:
        if "prompts" in roles:
            return roles
    raise InputError(
        f"{name} holds several sinograms ({', '.join(file.name for file in files[:4])}): zip one, with at most one "
        "more named 'randoms' and one named 'norm'"
    )


def _is_array(file: File) -> bool:
    return file.name.lower().endswith(ARRAY_SUFFIXES)


def _read(file: File, role: str, scanner: str | None, rebinned: bool) -> Stored:
    rebinned = rebinned and role != "norm"  # its reciprocal is what adds up
    if isinstance(file, Path) and _is_array(file):
        return read_array(file, scanner, rebinned)
    return read_interfile(Header.read(file), rebinned)


def _assumptions(file: File, scanner: str | None) -> list[str]:
    if _is_array(file):
        return [f"The array's geometry is taken from {Path(scanner or '').name}."]
    header = Header.read(file)
    header = frame_headers(header)[0] if "Multi" in header else header
    if header.word("PET data type") not in ("", "emission"):
        raise header.error(f"it is not a PET sinogram of emission counts: its type is {header.text('PET data type')!r}")
    return ["--scanner is ignored: the header gives the geometry."] if scanner else []


def _assemble(
    prompts: Stored, randoms: Stored | None, norm: Stored | None, rebinned: bool, notes: list[str]
) -> Sinogram:
    layout, counts, acquisition = prompts.layout, prompts.values, prompts.acquisition
    peak = max(counts.max(), -counts.min())
    if peak == 0:
        raise InputError(f"{prompts.name} is empty: every bin is 0")
    if not 1e-30 < peak < 1e30:
        raise InputError(f"{prompts.name} peaks at {peak:.1e}: its byte order or number format is wrong")
    for extra, correction in ((randoms, "randoms"), (norm, "normalisation")):
        if extra is not None and not _matches(extra.layout, layout):
            raise InputError(f"{extra.name} does not match the geometry of {prompts.name}")
        if extra is not None and correction in acquisition.corrections:
            raise InputError(f"{prompts.name} is already corrected for {correction}: leave out {extra.name}")
    if acquisition.position_assumed:
        notes.append("No header gives the patient's position: head first and supine is assumed.")
    if any(acquisition.bed_mm):
        notes.append("The image is placed by the header's bed position, read as Siemens writes it.")
    if len(acquisition.frames) > 1:
        notes.append(f"{len(acquisition.frames)} frames are summed.")

    efficiency = np.ones((1, 1, 1, layout.planes), np.float32)
    if norm is not None:
        efficiency, is_direct = efficiencies(norm, counts)
        notes.append(f"{norm.name} is read as {'efficiencies' if is_direct else 'normalisation factors'}.")
    totals = prompts.plane_totals / np.maximum(efficiency.mean(axis=(0, 1, 2), dtype=np.float64), 1e-30)
    if layout.ring_pairs.max() > 1:
        sums = holds_sums(totals, counts, layout)
        efficiency *= layout.ring_pairs if sums else 1
        if norm is None:
            notes.append(f"Each plane holds the {'sum' if sums else 'mean'} of its ring pairs, judged by the data.")
    sensitivity = sum_planes(efficiency, layout) if rebinned and not layout.is_rebinned else efficiency
    if norm is None and (live := live_bins(counts)) is not None:
        sensitivity = sensitivity * live[:, :, None, None]
        notes.append(f"{1 - live.mean():.0%} of the bins are empty between busy ones, and are taken as detector gaps.")

    expected = None
    if randoms is not None:
        if randoms.values.min() < 0 or randoms.plane_totals.sum() > 1.05 * prompts.plane_totals.sum():
            raise InputError(f"the randoms in {randoms.name} are negative, or more than the counts in {prompts.name}")
        expected = smooth_delayeds(randoms.values, sensitivity) if are_counts(randoms.values) else randoms.values
    elif prompts.delayeds is not None and "randoms" not in acquisition.corrections:
        expected = smooth_delayeds(prompts.delayeds, sensitivity)
    if expected is not None and expected.shape[2] < layout.tof_bins:
        expected = expected / layout.tof_bins
    layout = layout.rebinned() if rebinned else layout
    return Sinogram(counts, layout, sensitivity, expected, acquisition, tuple(notes), norm is not None)


def _matches(other: Layout, layout: Layout) -> bool:
    """The same lines, with the same time-of-flight bins or none."""
    return (
        (other.views, other.bins, other.segments) == (layout.views, layout.bins, layout.segments)
        and other.tof_bins in (1, layout.tof_bins)
        and np.allclose(other.offsets_mm, layout.offsets_mm, atol=0.1)
        and np.allclose(other.angles_rad, layout.angles_rad, atol=1e-3)
    )
