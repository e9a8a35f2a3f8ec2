"""A label as a DICOM Segmentation of the series that it was drawn on."""

import hashlib
from collections.abc import Sequence
from importlib.metadata import version

import numpy as np
from highdicom import AlgorithmIdentificationSequence
from highdicom.seg import Segmentation, SegmentDescription
from pydicom import Dataset
from pydicom.sr.coding import Code

from petac.imaging.dicom.frames import Frame
from petac.imaging.dicom.headers import dataset, make_uid
from petac.imaging.dicom.series import MANUFACTURER
from petac.imaging.dicom.stack import Stack

TISSUE = Code("85756007", "SCT", "Tissue")
CODES = {  # category and type
    "soft_tissue": (TISSUE, Code("87784001", "SCT", "Soft tissue")),
    "bone": (TISSUE, Code("272673000", "SCT", "Bone")),
    "metal": (Code("260787004", "SCT", "Physical object"), Code("40388003", "SCT", "Implant")),
}
ALGORITHM_FAMILY = Code("123110", "DCM", "Artificial Intelligence")
SERIES_NUMBER = 9900
GEOMETRY = ("Rows", "Columns", "PixelSpacing", "ImagePositionPatient", "ImageOrientationPatient", "SOPClassUID")
IDENTITY = ("PatientID", "PatientName", "PatientBirthDate", "AccessionNumber", "StudyID", "StudyDate", "StudyTime")


def segmentation_of(label: np.ndarray, names: Sequence[str], source: Stack, edited: bool) -> Segmentation:
    """`label` lies on the source's slices, and its value n is the nth name. The same label gets the same UIDs."""
    planes = np.ascontiguousarray(label.T, np.uint8)
    header = source.frames[0].header
    series_uid = make_uid(header.SeriesInstanceUID, "label", hashlib.sha256(planes.data).hexdigest(), *names)
    stand_ins = {f"2.25.{number}": frame for number, frame in enumerate(source.frames, 1)}
    thickness_mm = source.frames[0].number("SliceThickness") or round(float(source.volume.spacing_mm[2]), 4)
    segmentation = Segmentation(
        [_stand_in(uid, frame, thickness_mm) for uid, frame in stand_ins.items()],
        planes,
        "BINARY",
        [_describe(number, name, edited) for number, name in enumerate(names, 1)],
        series_instance_uid=series_uid,
        series_number=SERIES_NUMBER,
        series_description=f"{MANUFACTURER} label",
        sop_instance_uid=make_uid(series_uid, 0),
        instance_number=1,
        manufacturer=MANUFACTURER,
        manufacturer_model_name=MANUFACTURER,
        software_versions=version("petac"),
        device_serial_number="0",
        content_label="PETAC",
    )
    if header.get("SpecificCharacterSet"):
        segmentation.SpecificCharacterSet = header.SpecificCharacterSet
    segmentation.copy_patient_and_study_information(header)
    _refer_to_frames(segmentation, stand_ins)
    return segmentation


def _describe(number: int, name: str, edited: bool) -> SegmentDescription:
    algorithm = AlgorithmIdentificationSequence(MANUFACTURER, ALGORITHM_FAMILY, version("petac"))
    return SegmentDescription(number, name, *CODES[name], "SEMIAUTOMATIC" if edited else "AUTOMATIC", algorithm)


def _stand_in(uid: str, frame: Frame, thickness_mm: float) -> Dataset:
    """A slice as highdicom wants it: a file of its own, with attributes that hospitals' files often lack."""
    image = dataset(**{keyword: frame.header.get(keyword) for keyword in GEOMETRY}, **dict.fromkeys(IDENTITY))
    image.SOPInstanceUID, image.SliceThickness, image.PatientSex = uid, thickness_mm, None
    image.StudyInstanceUID, image.SeriesInstanceUID = frame.header.StudyInstanceUID, frame.header.SeriesInstanceUID
    image.FrameOfReferenceUID = frame.header.get("FrameOfReferenceUID") or make_uid(image.SeriesInstanceUID)
    return image


def _refer_to_frames(segmentation: Dataset, stand_ins: dict[str, Frame]) -> None:
    for groups in segmentation.PerFrameFunctionalGroupsSequence:
        reference = groups.DerivationImageSequence[0].SourceImageSequence[0]
        frame = stand_ins[reference.ReferencedSOPInstanceUID]
        reference.ReferencedSOPInstanceUID = frame.header.SOPInstanceUID
        if "NumberOfFrames" in frame.header:
            reference.ReferencedFrameNumber = frame.index + 1
    files = {frame.header.SOPInstanceUID: frame.header.SOPClassUID for frame in stand_ins.values()}
    segmentation.ReferencedSeriesSequence[0].ReferencedInstanceSequence = [
        dataset(ReferencedSOPClassUID=kind, ReferencedSOPInstanceUID=uid) for uid, kind in files.items()
    ]
    del segmentation.SourceImageSequence
