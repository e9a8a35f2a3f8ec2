"""Running a model, and fetching what it made."""

import json
import logging
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlencode

from fastapi import APIRouter, Request, UploadFile
from fastapi.responses import FileResponse, JSONResponse, Response
from urllib3 import encode_multipart_formdata

from petac.errors import InputError
from petac.server.access import Viewer, require
from petac.server.accounts import Role
from petac.server.case import Case
from petac.server.errors import NotFoundError
from petac.server.guard import address_of
from petac.server.label_file import read_label
from petac.server.labels import ORIGINAL
from petac.server.models import DEFAULT_MODELS, MODELS, find_model
from petac.server.options import InferOptions
from petac.server.results import Result
from petac.server.routes.common import BINARY, Params, Served, file_answer, opened_case, receive
from petac.server.routes.sessions import find_session
from petac.server.service import Service

logger = logging.getLogger(__name__)
router = APIRouter(tags=["Inference"])


@router.post("/infer/{model}")
def infer(
    service: Served,
    user: Viewer,
    request: Request,
    model: str,
    image: str = "",
    session_id: str = "",
    output: Literal["all", "image", "json"] = "all",
    params: Params = "{}",
    file: UploadFile | None = None,
    label: UploadFile | None = None,
) -> Response:
    """Run a model on a case, a session or an uploaded `file`, with `label` in place of the model's own mask."""
    find_model(model)
    options = InferOptions.model_validate_json(params)
    if options.save_label:
        require(user, Role.ANNOTATOR)
    with service.site.staging() as staged, service.progress.track(options.progress_id) as note_progress:
        case = _case(service, request, image, session_id, receive(file, staged / "image") if file else None)
        mask = None
        if label:
            mask = read_label(receive(label, staged / "label"), service.datastore.image(case), case.kind, options.names)
        # After Next Sample, Slicer by itself runs the first model on offer, whatever the kind of case.
        just_opened = service.just_opened.pop((address_of(request), options.client_id, case.key))
        if just_opened and model == next(iter(MODELS)) and options.result_dtype == "uint8":
            model = DEFAULT_MODELS[case.kind]
        path, summary = service.infers[model].run(case, options, mask, note_progress)
    if options.save_label and not service.datastore.session(case.id):
        service.results.save_label(case, model, options.label_tag or ORIGINAL)
    logger.info("%s ran on case %s", summary["model_version"], case.key)
    summary["report"] = f"/petac/report?{urlencode({'image': case.id, 'result_id': summary['result_id']})}"
    # Clients save the file under this name, so results of different cases must not share it.
    name = f"{options.result}-{summary['result_id'][:12]}{options.result_extension}"
    if output == "json":
        return JSONResponse(summary)
    if output == "image":
        return FileResponse(path, media_type=BINARY, filename=name, headers={"x-model": summary["model_version"]})
    body, media_type = encode_multipart_formdata(
        {"params": json.dumps(summary), "image": (name, Path(path).read_bytes(), BINARY)}
    )
    return Response(body, media_type=media_type)


@router.get("/petac/progress")
async def progress(service: Served, _: Viewer, id: str) -> dict[str, Any]:
    """Of the inference whose params had this `progress_id`."""
    if (state := service.progress.get(id)) is None:
        raise NotFoundError("no such inference is under way")
    return state


@router.get("/petac/result")
def result(
    service: Served, _: Viewer, request: Request, image: str, name: str, result_id: str = "", model: str = ""
) -> FileResponse:
    return file_answer(_result(service, opened_case(service, request, image), result_id, model).path(name))


@router.get("/petac/report")
def report(
    service: Served, _: Viewer, request: Request, image: str, result_id: str = "", model: str = ""
) -> FileResponse:
    return FileResponse(_result(service, opened_case(service, request, image), result_id, model).report)


def _case(service: Service, request: Request, image: str, session_id: str, file: Path | None) -> Case:
    if session_id:
        return find_session(service, session_id)
    if file:
        return service.datastore.lend(file)
    if not image:
        raise InputError("name a case with image=, or send a file")
    return opened_case(service, request, image)


def _result(service: Service, case: Case, result_id: str, model: str) -> Result:
    if result_id:
        return service.results.find(case, result_id)
    return service.results.run(case, model or DEFAULT_MODELS[case.kind])
