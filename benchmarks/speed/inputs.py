"""Simulated scans to time petac on. Each function writes one at `path`, and returns the bytes of its values."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from pydicom.dataset import Dataset

from benchmarks.simulated_pet import uptake
from petac.ct.simulate import simulate_phantom
from petac.imaging.dicom.headers import dataset
from petac.imaging.dicom.standalone import new_study, volume_series
from petac.imaging.dicom.writing import write_instances
from petac.imaging.files import write_volume
from petac.imaging.resample import resample
from petac.imaging.volume import Volume
from petac.mumap.scans import Setup, draw_case
from petac.pet.layout import Layout
from petac.pet.rebin import image_planes_of
from petac.pet.scanner import find_scanner
from petac.pet.simulate import Protocol
from petac.pet.sinogram import Sinogram
from petac.pet.write import write_sinogram
from petac.tomo.geometry import Grid

_SEED = 41
_HEAD_GRID = Grid((72, 86), (3.0, 3.0))
# As each scanner stores them: the span, the greatest ring difference, the views and the time-of-flight mashing.
_SIEMENS = {"mCT": (11, 49, 168, 1), "Vision": (19, 79, 50, 8)}


def ct(path: Path, slices: int, with_metal: int, size: int = 512, rows: int | None = None) -> int:
    """A pelvis with a hip implant: NIfTI if the name says so, and otherwise DICOM."""
    scan = simulate_phantom("hip", np.random.default_rng(_SEED), size=size, clear_slices=1).ct
    cut = (size - (rows or size)) // 2
    scan = _lengthened(scan.with_values(scan.values[:, cut : size - cut]), slices, with_metal, 1.0)
    if path.suffix == ".gz":
        write_volume(scan, path)
    else:
        write_instances(map(_as_scanned, volume_series(scan, "ct", new_study("phantom", path.name), "CT")), path)
    return scan.values.nbytes


def ct_with_a_gap(path: Path, slices: int, with_metal: int) -> int:
    """DICOM with one slice missing, so that its NIfTI results are resampled."""
    size = ct(path, slices, with_metal)
    sorted(path.iterdir())[slices // 10].unlink()
    return size


def _as_scanned(instance: Dataset) -> Dataset:
    """The server does not offer what petac derived as a case."""
    instance.ImageType = ["ORIGINAL", "PRIMARY", "AXIAL"]
    return instance


def pet_ct(path: Path, slices: int, with_metal: int) -> int:
    rng, study = np.random.default_rng(_SEED), new_study("phantom", path.name)
    phantom = simulate_phantom("hip", rng, clear_slices=1)
    activity = uptake(phantom.truth.values[..., 1], phantom.metal.values[..., 1], phantom.ct.spacing_mm[0], rng)
    scan = _lengthened(phantom.ct, slices, with_metal, 3.0)
    pet = _lengthened(phantom.ct.with_values(np.dstack([activity] * 2)), slices, with_metal, 3.0)
    pet = resample(pet, (128, 128, slices), pet.affine @ np.diag([4, 4, 1, 1]))
    header = dataset(Units="GML", ReconstructionMethod="OSEM+TOF 3i16s")
    write_instances(volume_series(scan, "ct", study, "CT"), path / "ct")
    write_instances(volume_series(pet, "pet", study, "PET", attributes=header), path / "pet")
    return scan.values.nbytes + pet.values.size * 2


def _lengthened(phantom: Volume, slices: int, with_metal: int, slice_mm: float) -> Volume:
    """The phantom's first slice throughout, but for its second in the middle."""
    layers, first = np.zeros(slices, int), (slices - with_metal) // 2
    layers[first : first + with_metal] = 1
    affine = phantom.affine.copy()
    affine[2, 2] = slice_mm
    return Volume(np.ascontiguousarray(phantom.values.T)[layers].T, affine)


def rebinned_sinogram(path: Path) -> int:
    layout = Layout.of(find_scanner("Discovery ST"), span=5, max_ring_difference=12)
    sinogram = _head_scan(layout, Protocol())
    write_sinogram(sinogram, path)
    return sinogram.counts.nbytes


def siemens_sinogram(path: Path, scanner: str) -> int:
    """At full size, in 16 bits. To save minutes, the oblique segments are copies of the direct one."""
    span, last, views, mash = _SIEMENS[scanner]
    layout = Layout.of(find_scanner(scanner), span, last, views, tof_mash=mash)
    segments = sorted(layout.segments, key=lambda segment: (abs(segment.mean_difference), segment.mean_difference))
    direct = _head_scan(replace(layout, segments=(segments[0],)), Protocol(counts=20e6, fwhm_mm=4)).counts
    entries = {
        "!INTERFILE": "",
        "originating system": layout.scanner.name,
        "name of data file": path.with_suffix(".s").name,
        "image data byte order": "LITTLEENDIAN",
        "number format": "signed integer",
        "number of bytes per pixel": 2,
        "patient orientation": "HFS",
        "matrix axis label[1]": "bin",
        "matrix size[1]": layout.bins,
        "matrix size[2]": layout.views,
        "matrix size[3]": layout.planes,
        "axial compression": span,
        "maximum ring difference": last,
        "segment table": f"{{{','.join(str(segment.planes) for segment in segments)}}}",
        "number of TOF time bins": layout.tof_bins,
    }
    path.write_text("".join(f"{key}:={value}\n" for key, value in entries.items()))
    with path.with_suffix(".s").open("wb") as stream:
        for tof in sorted(range(layout.tof_bins), key=lambda tof: (abs(tof - layout.tof_bins // 2), -tof)):
            planes = direct[:, :, tof].transpose(2, 0, 1).astype("<i2", order="C")
            for segment in segments:
                stream.write(planes[image_planes_of(segment, layout)].data)
        return stream.tell()


def _head_scan(layout: Layout, protocol: Protocol) -> Sinogram:
    setup, rng = Setup(layout, _HEAD_GRID, protocol), np.random.default_rng(_SEED)
    case = draw_case(setup, None, "test", rng, tracer="fdg")
    return setup.scan(case.activity, case.mu.values, rng)
