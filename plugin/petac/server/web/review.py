"""What the viewer's panel asks for. Labels travel in the order of the displayed voxels."""

from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, BackgroundTasks, Body, Depends
from fastapi.responses import FileResponse, Response

from petac.errors import InputError
from petac.server.access import Annotator, Viewer
from petac.server.case import LABELS, Case
from petac.server.errors import NotFoundError
from petac.server.labels import Label
from petac.server.models import MODELS, serving_versions
from petac.server.results import Result
from petac.server.routes.common import BINARY, Served
from petac.server.web import labelmap
from petac.server.web.export import series_of
from petac.server.web.pacs import PacsSource
from petac.server.web.studies import Shown, image_uid, study_uid, views_of

router = APIRouter(prefix="/viewer", include_in_schema=False)


def _case(studies: Shown, study: str) -> Case:
    return studies.case(study)


Opened = Annotated[Case, Depends(_case)]


@router.get("/cases/{study}")
def open_case(service: Served, case: Opened) -> dict[str, Any]:
    service.datastore.image_path(case)  # so that the panel can say why an image does not load
    label = service.datastore.labels.latest(case)
    marks = label.read() if label else None
    result = service.results.current(case, marks)
    return {
        "series": image_uid(case),
        "classes": [{"name": name, "value": value} for value, name in enumerate(LABELS[case.kind], 1)],
        "models": [
            {"name": name, "description": model.description}
            for name, model in MODELS.items()
            if model.kind == case.kind
        ],
        "pacs": isinstance(service.source, PacsSource),
        "submitted": label and _describe_label(label),
        "result": result and _describe_result(case, result),
        "outdated": bool(marks and result and not np.array_equal(marks.values, result.volume("label").values)),
    }


@router.get("/serving")
def list_serving(service: Served) -> dict[str, str]:
    """So that the panel can tell when a model is promoted or rolled back under an open case."""
    return serving_versions(service.site)


@router.get("/cases/{study}/label")
def read_label(service: Served, case: Opened, result_id: str = "") -> Response:
    """A result's label, or else the submitted one."""
    if result_id:
        label = service.results.find(case, result_id).volume("label")
    elif submitted := service.datastore.labels.latest(case):
        label = submitted.read()
    else:
        raise NotFoundError("this case has no submitted label")
    return Response(labelmap.pack(label), media_type=BINARY, headers={"content-encoding": "gzip"})


@router.put("/cases/{study}/label")
def submit_label(
    service: Served, case: Opened, user: Annotator, packed: Annotated[bytes, Body(media_type=BINARY)]
) -> dict[str, str]:
    label = labelmap.unpack(packed, service.datastore.image(case), case.kind)
    return _describe_label(service.datastore.labels.save(case, label, user.name))


@router.post("/cases/{study}/run")
def run_model(
    service: Served,
    case: Opened,
    model: str,
    progress_id: str = "",
    packed: Annotated[bytes | None, Body(media_type=BINARY)] = None,
) -> dict[str, Any]:
    """With the label in the body, or else with the model's own."""
    label = labelmap.unpack(packed, service.datastore.image(case), case.kind) if packed else None
    with service.progress.track(progress_id) as progress:
        return _describe_result(case, service.results.run(case, model, label, use_submitted=False, progress=progress))


@router.get("/cases/{study}/results/{result_id}/report")
def open_report(service: Served, case: Opened, result_id: str) -> Response:
    """Here the address holds no case id, so the browser's history names no patient."""
    return FileResponse(service.results.find(case, result_id).report)


@router.post("/cases/{study}/results/{result_id}/send")
def send_result(service: Served, case: Opened, result_id: str, _: Annotator) -> dict[str, int]:
    if not isinstance(service.source, PacsSource):
        raise InputError("this server has no PACS: its studies are a folder")
    result = service.results.find(case, result_id)
    service.results.check_serving(result)
    return {"sent": sum(map(service.source.send, series_of(service.datastore, case, result)))}


@router.post("/next")
def next_case(
    service: Served, user: Viewer, later: BackgroundTasks, client: str, after: str = ""
) -> dict[str, str | None]:
    later.add_task(service.score_ahead)
    for _ in range(2):  # the selector does not know of a case that was opened from the list, and may offer it once
        case = service.selector.next("uncertainty", f"{user.name} {client}"[:256])
        if case and study_uid(case) != after:
            return {"study": study_uid(case)}
    return {"study": None}


def _describe_label(label: Label) -> dict[str, str]:
    return {"author": label.author, "time": label.time}


def _describe_result(case: Case, result: Result) -> dict[str, Any]:
    return {
        "id": result.id,
        "model": result.model,
        "version": result.summary["model_version"],
        "weights": result.summary["weights"],
        "warnings": result.summary["warnings"],
        "views": views_of(case, result.id),
        "report": f"{router.prefix}/cases/{study_uid(case)}/results/{result.id}/report",
    }
