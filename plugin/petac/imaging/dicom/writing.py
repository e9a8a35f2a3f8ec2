"""What every series that petac makes has in common: UIDs, its maker's name, 16-bit pixels, and files."""

from collections.abc import Iterable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import numpy as np
from isal.isal_zlib import crc32
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian
from pydicom.valuerep import format_number_as_ds

from petac.imaging.dicom.frames import quiet_parser
from petac.imaging.dicom.headers import dataset, make_uid
from petac.imaging.dicom.series import MANUFACTURER

Kind = Literal["ct", "mu", "pet"]


def fingerprint(values: np.ndarray) -> list[int]:
    return [crc32(np.ascontiguousarray(plane).data) for plane in _planes(values)]


def decimal(value: float) -> str:
    """A number in the 16 characters that DICOM allows."""
    return format_number_as_ds(float(value)).removesuffix(".0")


def placement(affine: np.ndarray, thickness_mm: float) -> Dataset:
    """The Image Plane attributes of the slice at k = 0."""
    spacing_mm = np.linalg.norm(affine[:3, :2], axis=0)
    return dataset(
        ImagePositionPatient=list(map(decimal, affine[:3, 3])),
        ImageOrientationPatient=list(map(decimal, (affine[:3, :2] / spacing_mm).T.ravel())),
        PixelSpacing=list(map(decimal, spacing_mm[::-1])),
        SliceThickness=decimal(thickness_mm),
    )


def new_scale(values: np.ndarray, kind: Kind) -> Dataset:
    """One rescale for the whole series that keeps whole numbers whole, and a window to show it in."""
    peak = max(max(-float(plane.min()), float(plane.max())) for plane in _planes(values)) or 1.0
    slope = 1 if kind == "ct" and values.dtype.kind in "iu" and peak <= 2**15 else peak / 32000
    low, high = {"ct": (-160, 240), "mu": (0, 0.2), "pet": (0, peak)}[kind]
    return dataset(
        PixelRepresentation=1,
        RescaleSlope=f"{slope:.6g}",
        RescaleIntercept="0",
        WindowCenter=f"{(low + high) / 2:.6g}",
        WindowWidth=f"{high - low:.6g}",
        **({"VOILUTFunction": "LINEAR_EXACT"} if high - low < 2 else {}),  # the default function needs a width of 1
    )


def instances(
    headers: Iterable[Dataset], values: np.ndarray, series_uid: str, number: int, description: str
) -> Iterator[Dataset]:
    """Finish each header, which brings its slice's place and rescale, as slice k of a new series."""
    maker = dataset(
        SeriesInstanceUID=series_uid,
        SeriesNumber=number,
        SeriesDescription=f"{MANUFACTURER} {description}"[:64],
        ManufacturerModelName=MANUFACTURER,
        SoftwareVersions=version("petac"),
    )
    for k, header in enumerate(headers):
        # `update` swaps whole elements; assigning to one would change it in the source's header too.
        header.update(maker)
        header.update(_pixels(values[:, :, k], header))
        header.update(
            dataset(
                SOPInstanceUID=make_uid(series_uid, k),
                InstanceNumber=k + 1 if header.get("InstanceNumber") in (None, "") else header.InstanceNumber,
                ImageType=["DERIVED", "PRIMARY"] if header.Modality == "PT" else ["DERIVED", "SECONDARY", "AXIAL"],
            )
        )
        if header.Modality == "PT":
            header.setdefault("ImageIndex", k + 1)
        header.file_meta = FileMetaDataset(
            dataset(
                MediaStorageSOPClassUID=header.SOPClassUID,
                MediaStorageSOPInstanceUID=header.SOPInstanceUID,
                TransferSyntaxUID=ExplicitVRLittleEndian,
            )
        )
        header.is_little_endian, header.is_implicit_VR = True, False
        yield header


def write_instances(datasets: Iterable[Dataset], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with quiet_parser():
        for number, instance in enumerate(datasets, start=1):
            instance.save_as(folder / f"{number:04}.dcm", write_like_original=False)


def _planes(values: np.ndarray) -> Iterator[np.ndarray]:
    """One at a time, since they may be computed as they are read."""
    return (values[:, :, k].T for k in range(values.shape[2]))


def _pixels(plane: np.ndarray, header: Dataset) -> Dataset:
    """The slice in the header's own rescale, so that unchanged values are stored unchanged; coarser if it overflows."""
    slope, intercept = float(header.get("RescaleSlope") or 1), float(header.get("RescaleIntercept") or 0)
    limits = np.iinfo(np.int16 if header.PixelRepresentation else np.uint16)
    stored = (plane.T - np.float32(intercept)) / np.float32(slope)
    if (peak := float(stored.max())) > limits.max + 0.5:
        coarser = float(f"{1.001 * slope * peak / limits.max:.6g}")
        stored, slope = stored * (slope / coarser), coarser
    stored = np.clip(np.rint(stored), limits.min, limits.max)  # what lies below an unsigned scale is air or no activity
    rows, columns = stored.shape
    pixels = dataset(Rows=rows, Columns=columns, BitsAllocated=16, BitsStored=16, HighBit=15)
    pixels.RescaleSlope, pixels.RescaleIntercept = decimal(slope), decimal(intercept)
    pixels.add_new("PixelData", "OW", stored.astype(limits.dtype.newbyteorder("<")).tobytes())
    return pixels
