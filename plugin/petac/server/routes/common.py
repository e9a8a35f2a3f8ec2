"""What several routes need."""

import shutil
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any

from fastapi import Depends, Form, Request, UploadFile
from fastapi.responses import FileResponse

from petac.errors import InputError
from petac.server.case import Case
from petac.server.errors import ConflictError
from petac.server.guard import address_of
from petac.server.service import Service

BINARY = "application/octet-stream"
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


def opened_case(service: Service, request: Request, name: str) -> Case:
    """The case, unless the client was given another image under its id, and so may still be showing that one."""
    case = service.datastore.case(name)
    if service.shown.get((address_of(request), case.id)) not in (None, case.key):
        raise ConflictError("the image was replaced after you opened it: open or download it again")
    return case


def file_answer(path: Path) -> FileResponse:
    return FileResponse(path, media_type=BINARY, filename=path.name)


def describe(service: Service, case: Case) -> dict[str, Any]:
    """Slicer names the volume after PatientID, and OHIF opens the study."""
    return {
        "id": case.id,
        "kind": case.kind,
        "labelled": service.datastore.labels.latest(case) is not None,
        "PatientID": service.datastore.patient(case),
        "StudyInstanceUID": case.study_uid,
        "SeriesInstanceUID": case.series_uid,
    }
