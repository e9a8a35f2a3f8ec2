"""Write a sinogram as STIR's Interfile, loose or zipped."""

import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO

import numpy as np

from petac.imaging.interfile import header_text, placement_entries
from petac.pet.acquisition import Acquisition
from petac.pet.layout import Layout
from petac.pet.sinogram import Sinogram

Opener = Callable[[str], IO[bytes]]


def write_sinogram(sinogram: Sinogram, path: Path) -> None:
    """To a `.hs` with its `.s` beside it, or to a `.zip` of both.

    Randoms, and efficiencies that differ from bin to bin, go into sinograms of their own, `<name>_randoms` and
    `<name>_norm`, which `read_sinogram` finds by itself only in a zip.
    """
    layout, sensitivity = sinogram.layout, sinogram.sensitivity
    arrays = {path.stem: sinogram.counts}
    if sinogram.randoms is not None:
        arrays[f"{path.stem}_randoms"] = sinogram.randoms * (layout.tof_bins // sinogram.randoms.shape[2])
    if sensitivity.shape[:2] != (1, 1):
        pairs = np.broadcast_to(layout.ring_pairs, sensitivity.shape)
        arrays[f"{path.stem}_norm"] = np.divide(
            pairs, sensitivity, out=np.zeros_like(sensitivity), where=sensitivity > 0
        )
    if path.suffix.lower() != ".zip":
        for name, values in arrays.items():
            write_projections(values, layout, sinogram.acquisition, path.with_name(f"{name}.hs"))
        return
    with zipfile.ZipFile(path, "w") as archive:

        def member(name: str) -> IO[bytes]:
            info = zipfile.ZipInfo(name)  # with no date, so that the same sinogram gives the same bytes
            info.compress_type, info.external_attr = zipfile.ZIP_DEFLATED, 0o644 << 16
            return archive.open(info, "w", force_zip64=sinogram.counts.nbytes >= 2**31)

        for name, values in arrays.items():
            _write(values, layout, sinogram.acquisition, name.replace(path.stem, "sinogram", 1), member)


def write_projections(values: np.ndarray, layout: Layout, acquisition: Acquisition, path: Path) -> None:
    """Any array on the layout's lines, with its time-of-flight bins or none, such as attenuation factors."""
    _write(values, layout, acquisition, path.stem, lambda name: path.with_name(name).open("wb"))


def _write(values: np.ndarray, layout: Layout, acquisition: Acquisition, name: str, opener: Opener) -> None:
    layout = layout.without_tof() if values.shape[2] == 1 else layout
    text = header_text(f"{name}.s", "Emission", _entries(layout, acquisition))
    with opener(f"{name}.hs") as stream:
        stream.write(text.encode())
    values = np.broadcast_to(values, layout.shape)
    with opener(f"{name}.s") as stream:
        for tof in range(layout.tof_bins):
            for planes in layout.segment_planes.values():
                stream.write(np.ascontiguousarray(values[:, :, tof, planes].transpose(0, 2, 1), "<f4").tobytes())


def _entries(layout: Layout, acquisition: Acquisition) -> dict[str, object]:
    scanner, has_tof = layout.scanner, layout.tof_bins > 1
    corrections = ["arc correction"] * bool(layout.arc_bin_mm) + sorted(acquisition.corrections)
    low_kev, high_kev = scanner.window_kev or (None, None)
    mash = round(layout.tof_bin_ps / scanner.tof_bin_ps) if has_tof and scanner.tof_bin_ps else 1
    tof_scanner = {
        "Maximum number of (unmashed) TOF time bins": layout.tof_bins * mash if has_tof else scanner.tof_bins,
        "Size of unmashed TOF time bins (ps)": layout.tof_bin_ps / mash if has_tof else scanner.tof_bin_ps,
        "TOF timing resolution (ps)": scanner.tof_fwhm_ps,
    }
    return {
        "originating system": scanner.name,
        **placement_entries(acquisition.position, acquisition.bed_mm),
        "number of radionuclides": 1,
        "radionuclide name[1]": acquisition.isotope,
        "radionuclide halflife (sec)[1]": acquisition.half_life_s,
        "radionuclide branching factor[1]": acquisition.branching,
        "radiopharmaceutical": acquisition.radiopharmaceutical,
        "applied corrections": corrections or ["None"],
        "number of dimensions": 4 + has_tof,
        "matrix axis label [5]": "timing positions" if has_tof else None,
        "!matrix size [5]": layout.tof_bins if has_tof else None,
        "matrix axis label [4]": "segment",
        "!matrix size [4]": len(layout.segments),
        "matrix axis label [3]": "view",
        "!matrix size [3]": layout.views,
        "matrix axis label [2]": "axial coordinate",
        "!matrix size [2]": [segment.planes for segment in layout.segments],
        "matrix axis label [1]": "tangential coordinate",
        "!matrix size [1]": layout.bins,
        "TOF mashing factor": mash if has_tof else None,
        "minimum ring difference per segment": [segment.min_difference for segment in layout.segments],
        "maximum ring difference per segment": [segment.max_difference for segment in layout.segments],
        "Scanner parameters": "",
        "Number of rings": scanner.rings,
        "Number of detectors per ring": scanner.detectors,
        "Inner ring diameter (cm)": (scanner.radius_mm - scanner.depth_mm) / 5,
        "Average depth of interaction (cm)": scanner.depth_mm / 10,
        "Distance between rings (cm)": scanner.ring_spacing_mm / 10,
        "Default bin size (cm)": scanner.bin_mm / 10,
        "View offset (degrees)": scanner.view_offset_deg,
        "Maximum number of non-arc-corrected bins": scanner.bins or layout.bins,
        "Energy resolution": scanner.energy_resolution,
        "Reference energy (in keV)": 511,
        **(tof_scanner if scanner.tof_fwhm_ps else {}),
        "End scanner parameters": "",
        "effective central bin size (cm)": layout.central_bin_mm / 10,
        "number of time frames": 1,
        "image duration (sec)[1]": acquisition.duration_s,
        "image relative start time (sec)[1]": acquisition.frames[0][0] if acquisition.frames else None,
        "number of energy windows": 1 if scanner.window_kev else None,
        "energy window lower level[1]": low_kev,
        "energy window upper level[1]": high_kev,
    }
