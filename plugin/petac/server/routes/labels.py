"""Submitting labels, and reading them back."""

import logging
from typing import Any

from fastapi import APIRouter, Request, UploadFile
from fastapi.responses import FileResponse

from petac.errors import InputError
from petac.server.access import Admin, Annotator, Viewer
from petac.server.case import Case
from petac.server.errors import NotFoundError
from petac.server.guard import LOCAL_USER
from petac.server.label_file import read_label
from petac.server.labels import FINAL, Label
from petac.server.options import LabelOptions
from petac.server.routes.common import Params, Served, file_answer, opened_case, receive
from petac.server.service import Service
from petac.server.tasks import label_names

logger = logging.getLogger(__name__)
router = APIRouter(tags=["Labels"])


@router.put("/datastore/label")
def submit(
    service: Served,
    user: Annotator,
    request: Request,
    image: str,
    label: UploadFile,
    tag: str = FINAL,
    params: Params = "{}",
) -> dict[str, Any]:
    """The answer comes only once the label is safely on disk."""
    case, options = opened_case(service, request, image), LabelOptions.model_validate_json(params)
    if service.datastore.session(case.id):
        raise InputError("a session is deleted after a day: upload the image, and submit the label to that case")
    with service.site.staging() as staged:
        checked = read_label(receive(label, staged), service.datastore.image(case), case.kind, options.names)
    # With no login, the name set in the viewer is all there is to go by.
    author = f"{options.client_id} (no login)" if user is LOCAL_USER and options.client_id else user.name
    saved = service.datastore.labels.save(case, checked, author, tag or FINAL)
    logger.info("Label %d of case %s saved", saved.number, case.key)
    service.datastore.status(fresh=True)
    return {"image": case.id, "label": case.id, **describe_label(case, saved)}


@router.get("/datastore/label")
def download(service: Served, _: Viewer, label: str, tag: str = FINAL, number: int | None = None) -> FileResponse:
    """The current label, or an earlier one by its number in the history."""
    return file_answer(_find(service, service.datastore.case(label), tag, number).path)


@router.head("/datastore/label", include_in_schema=False)
def check(service: Served, _: Viewer, image: str, tag: str = FINAL) -> None:
    _find(service, service.datastore.case(image), tag)


@router.get("/datastore/label/info")
def label_info(service: Served, _: Viewer, label: str, tag: str = FINAL) -> dict[str, Any]:
    case = service.datastore.case(label)
    return describe_label(case, _find(service, case, tag))


@router.delete("/datastore/label")
def withdraw(service: Served, user: Admin, id: str, tag: str = FINAL) -> dict[str, Any]:
    """The case is unlabelled again. The history keeps the label."""
    case = service.datastore.case(id)
    _find(service, case, tag)
    service.datastore.labels.save(case, None, user.name, tag)
    return service.datastore.status(fresh=True)


@router.get("/petac/history")
def history(service: Served, _: Viewer, image: str, tag: str = FINAL) -> list[dict[str, Any]]:
    case = service.datastore.case(image)
    return [describe_label(case, label) for label in service.datastore.labels.history(case, tag)]


def describe_label(case: Case, label: Label) -> dict[str, Any]:
    entry = {"number": label.number, "author": label.author, "time": label.time, "withdrawn": label.withdrawn}
    return {**entry, "params": {"label_names": label_names(case)}}


def _find(service: Service, case: Case, tag: str, number: int | None = None) -> Label:
    labels = service.datastore.labels
    if number is None:
        found = labels.latest(case, tag)
    else:
        found = next((label for label in labels.history(case, tag) if label.number == number), None)
    if found is None or found.withdrawn:
        raise NotFoundError("the case has no such label")
    return found
