"""Cases as the viewer sees them. Each is a study of its own, so nothing of one case can show under another.

The UIDs spell out what they stand for, and so need no table: a study's holds the case's key, the image's series is
`study.1`, and a result's series holds the result's id and the series number. None of them is ever sent to a PACS.
"""

import re
import threading
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from cachetools import TTLCache, cached
from fastapi import Depends, Request
from pydicom import Dataset, config
from pydicom.dataelem import DataElement

from petac.server.access import Viewer
from petac.server.case import KIND_NAMES, Case, Kind
from petac.server.errors import NotFoundError
from petac.server.service import Service
from petac.server.web.series import Look, Series

CACHE_BYTES = 2**31
CACHE_LIFE_S = 600

CT = Look("Original CT", "HU", (-300, 500), modality="CT")
PET = Look("Uncorrected PET", "% of peak", (0, 100), modality="PT")
MU = Look("Mu-map", "0.001/cm", (0, 180), scale=1000)
IMAGE_LOOKS: dict[Kind, Look] = {"ct": CT, "sinogram": PET}
RESULT_LOOKS: dict[Kind, dict[str, Look]] = {
    "ct": {"ct": replace(CT, title="Corrected CT"), "mu": MU, "uncertainty": Look("Uncertainty", "HU", (0, 200))},
    "sinogram": {"mu": MU, "uncertainty": replace(MU, title="Uncertainty", window=(0, 40))},
}
FIRST_RESULT_NUMBER = 2


def study_uid(case: Case) -> str:
    return _uid_of(case.key)


def image_uid(case: Case) -> str:
    return f"{study_uid(case)}.1"


def header_of(case: Case) -> Dataset:
    """Who and what the study is. A file's name stands in for a patient's, however long it is."""
    header = Dataset()
    for keyword, kind, text in [
        ("PatientName", "PN", case.patient_name or case.patient),
        ("PatientID", "LO", case.patient),
        ("StudyDescription", "LO", case.description or KIND_NAMES[case.kind]),
        ("StudyDate", "DA", case.study_date),
        ("StudyInstanceUID", "UI", study_uid(case)),
    ]:
        header.add(DataElement(keyword, kind, text.replace("\\", "/"), validation_mode=config.IGNORE))
    return header


def views_of(case: Case, result_id: str) -> list[dict[str, Any]]:
    """What can be shown beside the case: a result's series alone and, for a sinogram, over the PET."""
    over, alone = [], []
    for number, look in enumerate(RESULT_LOOKS[case.kind].values(), FIRST_RESULT_NUMBER):
        series = f"{_uid_of(result_id)}.{number}"
        overlay = {"series": series, "top": look.window[1], "caption": f"{look.window[1] / look.scale:g} /cm"}
        over.append({"title": f"{look.title} over PET", "series": image_uid(case), "overlay": overlay})
        alone.append({"title": look.title, "series": series})
    return over + alone if case.kind == "sinogram" else alone


class Studies:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._ids: dict[str, str] = {}
        # A series is fetched slice by slice, and both viewports ask at once: the condition lets one of them make it.
        cache: TTLCache = TTLCache(CACHE_BYTES, CACHE_LIFE_S, getsizeof=lambda series: min(series.nbytes, CACHE_BYTES))
        self.series = cached(cache, condition=threading.Condition())(self._make_series)

    def cases(self) -> list[Case]:
        return self._service.datastore.cases()

    def case(self, study: str) -> Case:
        """A case that has been opened is found by its id, which works while the PACS is down: no edit is lost."""
        with suppress(KeyError, NotFoundError):
            if study_uid(case := self._service.datastore.case(self._ids[study])) == study:
                return case
        for case in self.cases():
            if study_uid(case) == study:
                self._ids[study] = case.id
                return case
        raise NotFoundError("there is no such case: its image may have been replaced or removed")

    def _make_series(self, study: str, series: str) -> Series:
        case = self.case(study)
        if series == image_uid(case):
            image, look = self._service.datastore.image(case), IMAGE_LOOKS[case.kind]
            if case.kind == "sinogram":  # a few hot voxels must not set the scale
                look = replace(look, scale=100 / (float(np.percentile(np.abs(image.values), 99.9)) or 1))
            return Series(image, look, series, 1, header_of(case))
        looks = dict(enumerate(RESULT_LOOKS[case.kind].items(), FIRST_RESULT_NUMBER))
        parts = re.fullmatch(r"2\.25\.([0-9]{1,39})\.([0-9])", series)
        if not parts or int(parts[2]) not in looks:
            raise NotFoundError("this case has no such series")
        name, look = looks[int(parts[2])]
        result = self._service.results.find(case, f"{int(parts[1]):032x}")
        return Series(result.volume(name), look, series, int(parts[2]), header_of(case))


async def _studies(request: Request, _: Viewer) -> Studies:
    return request.app.state.studies


Shown = Annotated[Studies, Depends(_studies)]
"""A route's argument. It lets only viewers in."""


def _uid_of(key: str) -> str:
    return f"2.25.{int(key, 16)}"
