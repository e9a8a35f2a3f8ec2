"""A volume that was opened in Slicer, and lent to the server to run models on."""

from typing import Any

from fastapi import APIRouter, UploadFile
from fastapi.responses import FileResponse

from petac.server.access import Viewer
from petac.server.case import Case
from petac.server.errors import NotFoundError
from petac.server.routes.common import Served, file_answer, receive
from petac.server.service import Service

router = APIRouter(tags=["Sessions"])


@router.put("/session/")
def begin(service: Served, _: Viewer, files: list[UploadFile]) -> dict[str, Any]:
    """One file, or the files of one DICOM series."""
    with service.site.staging() as staged:
        paths = [receive(file, staged / str(number)) for number, file in enumerate(files)]
        return _describe(service.datastore.lend(paths[0] if len(paths) == 1 else staged))


@router.get("/session/{session_id}", response_model=None)
def look_up(service: Served, _: Viewer, session_id: str, image: bool = False) -> dict[str, Any] | FileResponse:
    case = find_session(service, session_id)
    return file_answer(service.datastore.image_path(case)) if image else _describe(case)


@router.delete("/session/{session_id}")
def end(service: Served, _: Viewer, session_id: str) -> dict[str, Any]:
    case = find_session(service, session_id)
    service.datastore.remove(case)
    return _describe(case)


def find_session(service: Service, session_id: str) -> Case:
    case = service.datastore.session(session_id)
    if case is None:
        raise NotFoundError("the session has ended: open the volume again")
    return case


def _describe(case: Case) -> dict[str, Any]:
    return {"session_id": case.id, "session_info": {"name": case.id, "kind": case.kind}}
