"""What several routes need."""

import shutil
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any

from fastapi import Depends, Form, Request, UploadFile

from petac.errors import InputError
from petac.server.case import Case
from petac.server.service import Service

MAX_NAME_BYTES = 255


async def _service(request: Request) -> Service:
    return request.app.state.service


Served = Annotated[Service, Depends(_service)]
Params = Annotated[str, Form()]
"""JSON, in a field of a form."""


def receive(upload: UploadFile, folder: Path) -> Path:
    """Save an upload under the last part of its name, which tells its format. Slicer sends its whole local path."""
    name = PureWindowsPath(upload.filename or "").name
    if name in ("", "..") or not name.isprintable() or len(name.encode()) > MAX_NAME_BYTES:
        raise InputError("the upload needs a plain file name, such as ct.nii.gz")
    folder.mkdir(exist_ok=True)
    with (folder / name).open("wb") as file:
        shutil.copyfileobj(upload.file, file, 2**20)
    return folder / name


def describe(service: Service, case: Case) -> dict[str, Any]:
    """Slicer names the volume after PatientID, and OHIF opens the study."""
    return {
        "id": case.id,
        "kind": case.kind,
        "labelled": service.datastore.labels.latest(case) is not None,
        "PatientID": service.datastore.details(case).get("patient", case.patient),
        "StudyInstanceUID": case.study_uid,
        "SeriesInstanceUID": case.series_uid,
    }
