"""A result as the DICOM series that go to a PACS."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from pydicom import Dataset

from petac.imaging.dicom.derived import derived_series
from petac.imaging.dicom.frames import Frame
from petac.imaging.dicom.stack import Stack
from petac.imaging.dicom.standalone import new_study, volume_series
from petac.imaging.dicom.writing import Kind
from petac.server.case import LABELS, Case
from petac.server.datastore import Datastore
from petac.server.results import Result
from petac.server.web.segmentation import segmentation_of


def series_of(datastore: Datastore, case: Case, result: Result) -> Iterator[Iterable[Dataset]]:
    """The corrected CT, the mu-map and the label. A case that is not DICOM is preceded by its own image."""
    source = datastore.scan(case).stack if case.kind == "ct" else None
    if source is None:
        source = _as_dicom(datastore, case)
        yield [frame.header for frame in source.frames]
    kinds: tuple[Kind, ...] = ("ct", "mu") if case.kind == "ct" else ("mu",)
    for kind in kinds:
        yield derived_series(result.volume(kind).values, source, kind, result.model, result.summary["model_version"])
    label = result.volume("label").values
    yield [segmentation_of(label, LABELS[case.kind], source, edited=result.summary["label_given"])]


def _as_dicom(datastore: Datastore, case: Case) -> Stack:
    image, study = datastore.image(case), new_study(case.id, case.key)
    # A file's name may equal a real patient's id, and a PACS would then file the study under that patient.
    study.PatientID = f"petac-{case.key[:16]}"
    if case.kind == "ct":
        instances = volume_series(image, "ct", study, "original CT")
    else:
        instances = volume_series(image, "pet", study, "uncorrected PET")
    frames = [Frame(Path(), 0, instance) for instance in instances]
    return Stack(image, np.array([frame.numbers("ImagePositionPatient", 3) for frame in frames]), frames)
