"""A result as a new series beside its source: same study, frame of reference and slices, with new UIDs."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from pydicom.dataset import Dataset
from pydicom.tag import Tag
from pydicom.uid import CTImageStorage, PositronEmissionTomographyImageStorage

from petac.imaging.dicom.frames import Frame, blaming
from petac.imaging.dicom.headers import code, ct_header, dataset, make_uid, pet_header
from petac.imaging.dicom.stack import Stack
from petac.imaging.dicom.writing import Kind, fingerprint, instances, new_scale, placement, write_instances

_NAMES = {"ct": "corrected CT", "mu": "mu-map", "pet": "corrected PET"}
_NUMBER_OFFSETS = {"ct": 1000, "mu": 2000, "pet": 1000}
_FILE_META_GROUP = 2
_SAME_CLASS = {"ct": CTImageStorage, "pet": PositronEmissionTomographyImageStorage}
_TRUE_OF_THE_SOURCE_ONLY = {
    Tag(keyword)
    for keyword in (
        *("SmallestImagePixelValue", "LargestImagePixelValue", "SmallestPixelValueInSeries"),
        *("LargestPixelValueInSeries", "IconImageSequence", "RealWorldValueMappingSequence", "ExtendedOffsetTable"),
        *("ExtendedOffsetTableLengths", "InstanceCreationDate", "InstanceCreationTime", "InstanceCreatorUID"),
        *("DeviceSerialNumber", "DerivationCodeSequence", "MACParametersSequence"),
    )
}


def derived_series(values: np.ndarray, source: Stack, kind: Kind, method: str, model: str = "") -> Iterator[Dataset]:
    """`values` lie on the source's own slices: HU, 1/cm, or the source PET's units. The source is not changed."""
    first = source.frames[0]
    uid = make_uid(first.text("SeriesInstanceUID"), kind, method, model, fingerprint(values))
    derivation = f"{_NAMES[kind]} by petac, method {method}" + (f", model {model}" if model else "")
    scale = new_scale(values, kind)

    def header(k: int, frame: Frame) -> Dataset:
        if frame.header.get("SOPClassUID") == _SAME_CLASS.get(kind, ""):
            with blaming(frame.path):
                result = _copy(frame.header)
        else:
            units = "1CM" if kind == "mu" else frame.text("Units") or "PROPCNTS"
            result = ct_header(frame.header) if kind == "ct" else pet_header(frame.header, units, len(source.frames))
            thickness_mm = frame.number("SliceThickness") or source.volume.spacing_mm[2]
            result.update(placement(source.plane_affine(k), thickness_mm))
            result.update(scale)
        result.update(_provenance(frame, derivation))
        return result

    number = int(first.number("SeriesNumber") or 0) % 10**9 + _NUMBER_OFFSETS[kind]
    headers = (header(k, frame) for k, frame in enumerate(source.frames))
    return instances(headers, values, uid, number, f"{_NAMES[kind]} ({method})")


def write_derived(values: np.ndarray, source: Stack, folder: Path, kind: Kind, method: str, model: str = "") -> None:
    write_instances(derived_series(values, source, kind, method, model), folder)


def _copy(header: Dataset) -> Dataset:
    """Private attributes and the series' time stay, since consoles and SUV depend on them."""
    tags = (tag for tag in sorted(header.keys() - _TRUE_OF_THE_SOURCE_ONLY) if tag.group > _FILE_META_GROUP)
    copy = Dataset({tag: header.get_item(tag) for tag in tags})
    copy.set_original_encoding(header.read_implicit_vr, header.read_little_endian, header.read_encoding)
    return copy


def _provenance(frame: Frame, derivation: str) -> Dataset:
    reference = dataset(
        ReferencedSOPClassUID=frame.text("SOPClassUID"),
        ReferencedSOPInstanceUID=frame.text("SOPInstanceUID"),
        PurposeOfReferenceCodeSequence=code("121322", "Source image for image processing operation"),
    )
    if "NumberOfFrames" in frame.header:
        reference.ReferencedFrameNumber = frame.index + 1
    scanner = dataset(
        Manufacturer=frame.text("Manufacturer") or "unknown",
        ManufacturerModelName=frame.text("ManufacturerModelName"),
        PurposeOfReferenceCodeSequence=code("109101", "Acquisition Equipment"),
    )
    return dataset(
        DerivationDescription=derivation,
        SourceImageSequence=[reference],
        ContributingEquipmentSequence=[*(frame.header.get("ContributingEquipmentSequence") or []), scanner],
    )
