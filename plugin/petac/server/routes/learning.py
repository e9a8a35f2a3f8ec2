"""Next sample, and the long jobs: training, scoring and batch inference."""

import hashlib
from typing import Any, Literal

from fastapi import APIRouter, BackgroundTasks, Request

from petac.server.access import Admin, Viewer
from petac.server.datastore import CORRECTED
from petac.server.errors import NotFoundError
from petac.server.guard import address_of
from petac.server.job_queue import Job
from petac.server.models import find_model
from petac.server.options import SampleOptions, TrainOptions
from petac.server.routes.cases import shown_volume
from petac.server.routes.common import Served, describe

router = APIRouter(tags=["Learning"])


@router.post("/activelearning/{strategy}")
def next_sample(
    service: Served,
    user: Viewer,
    request: Request,
    later: BackgroundTasks,
    strategy: str,
    options: SampleOptions | None = None,
) -> dict[str, Any]:
    if strategy not in service.strategies:
        raise NotFoundError(f"there is no strategy {strategy!r}: choose from {', '.join(service.strategies)}")
    options, address = options or SampleOptions(), address_of(request)
    later.add_task(service.score_ahead)
    client = f"{user.name} {address} {options.client_id or ''}"[:256]
    chosen = service.strategies[strategy]({**options.model_dump(), "client_id": client}, service.datastore)
    if not chosen:
        return {}
    case, corrected = service.datastore.case(chosen["id"]), options.show == "corrected"
    with shown_volume(service, case, corrected).open("rb") as file:
        checksum = hashlib.file_digest(file, "sha256").hexdigest()
    shown_id = case.id + CORRECTED * corrected
    service.logins.downloads.put((address, shown_id), user)
    service.shown.put((address, case.id), case.key)
    service.just_opened.put((address, options.client_id, case.key), True)
    # Slicer keeps its downloads by name, and would show another patient's file if two cases shared one.
    return {
        **describe(service, case),
        "id": shown_id,
        "name": f"{checksum[:32]}.nrrd",
        "checksum": f"SHA256:{checksum}",
    }


@router.post("/train/")
def train_all(
    service: Served, _: Admin, params: dict[str, Any] | None = None, run_sync: bool = False
) -> dict[str, Any]:
    """Each trainer's options lie under its name. Any others hold for all."""
    params = params or {}
    requests = {
        name: trainer.arguments(TrainOptions.model_validate(params.get(name) or params))
        for name, trainer in service.trainers.items()
    }
    return {name: {"result": service.queues["train"].submit(request, run_sync)} for name, request in requests.items()}


@router.post("/train/{model}")
def train(service: Served, _: Admin, model: str, options: TrainOptions | None = None, run_sync: bool = False) -> Job:
    if model not in service.trainers:
        raise NotFoundError(f"there is no trainer {model!r}: choose from {', '.join(service.trainers)}")
    return service.queues["train"].submit(service.trainers[model].arguments(options or TrainOptions()), run_sync)


@router.post("/scoring/")
@router.post("/scoring/uncertainty")
def score(service: Served, _: Admin, run_sync: bool = False) -> Job:
    """Score every case now, and not a few at a time."""
    return service.queues["scoring"].submit({"most": None}, run_sync)


@router.post("/batch/infer/{model}")
def infer_all(
    service: Served,
    _: Admin,
    model: str,
    images: Literal["all", "labeled", "unlabeled"] = "all",
    run_sync: bool = False,
) -> Job:
    find_model(model)
    return service.queues["batch"].submit({"model": model, "images": images}, run_sync)


def _add_job_routes(path: str, action: str) -> None:
    @router.get(path, name=f"{action} status")
    def status(service: Served, _: Viewer, all: bool = False, check_if_running: bool = False) -> Job | list[Job]:
        """The job that runs, or else the last."""
        queue = service.queues[action]
        jobs = queue.unfinished() or ([] if check_if_running else queue.jobs[-1:])
        if not jobs:
            raise NotFoundError(f"no {action} job is running")
        return queue.jobs if all else jobs[0]

    @router.delete(path, name=f"stop {action}")
    def stop(service: Served, _: Admin) -> Job | None:
        return service.queues[action].stop()


for _path, _action in (("/train/", "train"), ("/scoring/", "scoring"), ("/batch/infer", "batch")):
    _add_job_routes(_path, _action)
