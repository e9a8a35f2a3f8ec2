"""The attributes that DICOM requires of a CT or PET image, for slices that have no such header to start from."""

import uuid
from typing import Any

from pydicom.datadict import dictionary_VR
from pydicom.dataset import Dataset
from pydicom.uid import UID, CTImageStorage, PositronEmissionTomographyImageStorage

from petac.imaging.dicom.series import MANUFACTURER

_REQUIRED_CONTEXT = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "ReferringPhysicianName", "AccessionNumber"),
    *("StudyInstanceUID", "StudyDate", "StudyTime", "StudyID", "FrameOfReferenceUID", "PositionReferenceIndicator"),
)
_OPTIONAL_CONTEXT = (
    *("SpecificCharacterSet", "IssuerOfPatientID", "PatientAge", "PatientSize", "PatientWeight", "StudyDescription"),
    *("BodyPartExamined", "Laterality", "PatientIdentityRemoved", "DeidentificationMethod"),
    *("DeidentificationMethodCodeSequence", "LossyImageCompression"),
)
_UNKNOWN_DATE, _UNKNOWN_TIME = "19000101", "000000"  # a PET series must give them


def make_uid(*parts: object) -> UID:
    """The same parts always give the same UID, so a PACS keeps one copy of a result however often it is sent."""
    return UID(f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, repr(tuple(map(str, parts)))).int}")


def dataset(**attributes: Any) -> Dataset:
    result = Dataset()
    for keyword, value in attributes.items():
        setattr(result, keyword, value)
    return result


def code(value: str, meaning: str) -> list[Dataset]:
    """A code sequence with one item of DICOM's own scheme."""
    return [dataset(CodeValue=value, CodingSchemeDesignator="DCM", CodeMeaning=meaning)]


def ct_header(context: Dataset) -> Dataset:
    """A CT image of the patient, study and frame of reference of `context`."""
    header = _image_header(context, optional=("KVP", "AcquisitionNumber", "PatientPosition"))
    header.update(dataset(SOPClassUID=CTImageStorage, Modality="CT"))
    return header


def pet_header(context: Dataset, units: str, slices: int) -> Dataset:
    """A PET image of the patient, study and frame of reference of `context`. Units of `1CM` make it a mu-map."""
    header = _image_header(context, optional=("AcquisitionDate", "AcquisitionTime"))
    header.update(
        dataset(
            SOPClassUID=PositronEmissionTomographyImageStorage,
            Modality="PT",
            SeriesDate=context.get("SeriesDate") or context.get("StudyDate") or _UNKNOWN_DATE,
            SeriesTime=context.get("SeriesTime") or context.get("StudyTime") or _UNKNOWN_TIME,
            Units=units,
            CountsSource="TRANSMISSION" if units == "1CM" else "EMISSION",
            SeriesType=["STATIC", "IMAGE"],
            NumberOfSlices=slices,
            CorrectedImage=None,
            DecayCorrection="NONE",
            CollimatorType=None,
            FrameReferenceTime=0,
            ActualFrameDuration=None,
            RadiopharmaceuticalInformationSequence=[],
            PatientOrientationCodeSequence=[],
            PatientGantryRelationshipCodeSequence=[],
        )
    )
    return header


def _image_header(context: Dataset, optional: tuple[str, ...]) -> Dataset:
    header = dataset(Manufacturer=MANUFACTURER, SamplesPerPixel=1, PhotometricInterpretation="MONOCHROME2")
    for keyword in (*_REQUIRED_CONTEXT, *optional, *filter(context.__contains__, _OPTIONAL_CONTEXT)):
        header.add_new(keyword, dictionary_VR(keyword), context.get(keyword))
    if not header.FrameOfReferenceUID:
        header.FrameOfReferenceUID = make_uid("frame of reference", context.get("SeriesInstanceUID"))
    if "BodyPartExamined" not in header:
        header.setdefault("Laterality", None)
    return header
