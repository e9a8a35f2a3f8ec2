"""The read-only part of DICOMweb (QIDO-RS and WADO-RS) that OHIF uses, over the datastore's cases."""

import re
import secrets
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import JSONResponse, Response
from pydicom.datadict import keyword_for_tag
from pydicom.uid import ExplicitVRLittleEndian

from petac.errors import InputError
from petac.server.errors import NotFoundError
from petac.server.web.studies import IMAGE_LOOKS, Shown, header_of, image_uid

NOT_FILTERS = ("limit", "offset", "includefield", "fuzzymatching")
TEXT_FILTERS = ("PatientName", "PatientID", "StudyDescription", "AccessionNumber")
Count = Annotated[int, Query(ge=0)]


class DicomJson(JSONResponse):
    media_type = "application/dicom+json"


router = APIRouter(prefix="/dicomweb/studies", include_in_schema=False)


@router.get("")
def search_studies(studies: Shown, request: Request, limit: Count = 1000, offset: Count = 0) -> Response:
    filters = _filters(request.query_params)
    found = []
    for case in sorted(studies.cases(), key=lambda case: case.study_date, reverse=True):
        header = header_of(case)
        header.ModalitiesInStudy = IMAGE_LOOKS[case.kind].modality
        if all(_matches(keyword, str(header.get(keyword, "")), wanted) for keyword, wanted in filters.items()):
            found.append(header)
    return DicomJson([header.to_json_dict() for header in found[offset : offset + limit]])


@router.get("/{study}/series")
def search_series(studies: Shown, study: str) -> Response:
    """The image alone. A result's series are named by the result."""
    case = studies.case(study)
    header, look = header_of(case), IMAGE_LOOKS[case.kind]
    header.SeriesInstanceUID, header.SeriesNumber = image_uid(case), 1
    header.Modality, header.SeriesDescription = look.modality, look.title
    return DicomJson([header.to_json_dict()])


@router.get("/{study}/metadata")
def study_metadata(studies: Shown, study: str) -> Response:
    return series_metadata(studies, study, image_uid(studies.case(study)))


@router.get("/{study}/series/{series}/metadata")
def series_metadata(studies: Shown, study: str, series: str) -> Response:
    return DicomJson(studies.series(study, series).metadata())


@router.get("/{study}/series/{series}/instances/{instance}/frames/1")
def frame(studies: Shown, study: str, series: str, instance: str) -> Response:
    found, number = studies.series(study, series), re.fullmatch(rf"{re.escape(series)}\.([1-9][0-9]*)", instance)
    if not number or int(number[1]) > len(found):
        raise NotFoundError("this series has no such image")
    boundary, kind = secrets.token_hex(16), "application/octet-stream"
    head = f"--{boundary}\r\nContent-Type: {kind}; transfer-syntax={ExplicitVRLittleEndian}\r\n\r\n"
    body = head.encode() + found.frame(int(number[1])) + f"\r\n--{boundary}--".encode()
    return Response(body, media_type=f'multipart/related; type="{kind}"; boundary={boundary}')


def _filters(query: Mapping[str, str]) -> dict[str, str]:
    """By keyword. One that is not understood is refused: to ignore it would list other patients."""
    filters = {}
    for key, wanted in query.items():
        keyword = keyword_for_tag(int(key, 16)) if re.fullmatch("[0-9A-Fa-f]{8}", key) else key
        if keyword in (*TEXT_FILTERS, "StudyDate", "StudyInstanceUID", "ModalitiesInStudy"):
            if wanted:
                filters[keyword] = wanted
        elif key not in NOT_FILTERS:
            raise InputError(f"studies cannot be searched by {key!r}")
    return filters


def _matches(keyword: str, value: str, wanted: str) -> bool:
    if keyword in TEXT_FILTERS:  # the list shows Doe^Jane as "Doe, Jane", and people type what they see
        value, wanted = (re.sub(r"[\^, ]+", " ", text.casefold()) for text in (value, wanted))
        return fnmatchcase(value, wanted.replace("[", "[[]"))
    if keyword == "StudyDate" and "-" in wanted:
        first, _, last = wanted.partition("-")
        return bool(value) and first <= value <= (last or value)
    return value in re.split(r"[,\\]", wanted)
