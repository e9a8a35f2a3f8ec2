"""Next sample, and the long jobs: training, scoring and batch inference."""

from typing import Any

from fastapi import APIRouter, BackgroundTasks, Request
from fastapi.responses import FileResponse

from petac.learning.store import ModelStore
from petac.server.access import Admin, Annotator, Viewer, require
from petac.server.accounts import Role
from petac.server.datastore import CORRECTED
from petac.server.errors import NotFoundError
from petac.server.formats import checksum_of
from petac.server.guard import address_of
from petac.server.job_queue import Job
from petac.server.models import find_model
from petac.server.options import BatchOptions, Images, SampleOptions, TrainOptions
from petac.server.routes.cases import shown_volume
from petac.server.routes.common import Served, describe, file_answer
from petac.server.service import Service
from petac.server.tasks import Train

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
    checksum = checksum_of(shown_volume(service, case, corrected))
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
    params, requests = params or {}, {}
    for name, trainer in service.trainers.items():
        own = TrainOptions.model_validate(params.get(name) or {}).model_dump(exclude_unset=True)
        requests[name] = trainer.arguments(TrainOptions.model_validate(params | own))
    return {name: {"result": service.queues["train"].submit(request, run_sync)} for name, request in requests.items()}


@router.post("/train/{model}")
def train(service: Served, _: Admin, model: str, options: TrainOptions | None = None, run_sync: bool = False) -> Job:
    return service.queues["train"].submit(_trainer(service, model).arguments(options or TrainOptions()), run_sync)


@router.get("/model/{model}")
def download_weights(service: Served, _: Admin, model: str) -> FileResponse:
    """Those that serve, as safetensors."""
    _trainer(service, model)
    return file_answer(ModelStore(service.site.root).path(model))


@router.get("/model/info/{model}")
def describe_weights(service: Served, _: Admin, model: str) -> dict[str, Any]:
    stats, store = _trainer(service, model).stats(), ModelStore(service.site.root)
    card, modified_s = store.card(model), int(store.path(model).stat().st_mtime)
    return {"version": card.version, "checksum": card.sha256, "modified_time": modified_s, "train_stats": stats}


@router.post("/scoring/")
def score_by_all(service: Served, user: Annotator, run_sync: bool = False) -> dict[str, Any]:
    return {"uncertainty": {"result": score(service, user, "uncertainty", run_sync)}}


@router.post("/scoring/{method}")
def score(service: Served, _: Annotator, method: str, run_sync: bool = False) -> Job:
    """Score every case now, and not a few at a time."""
    if method != "uncertainty":
        raise NotFoundError(f"there is no scoring method {method!r}, only uncertainty")
    return service.queues["scoring"].submit({"most": None}, run_sync)


@router.post("/batch/infer/{model}")
def infer_all(
    service: Served,
    _: Admin,
    model: str,
    images: Images = "all",
    options: BatchOptions | None = None,
    run_sync: bool = False,
) -> Job:
    find_model(model)
    options = options or BatchOptions()
    for name in options.images if isinstance(options.images, list) else ():
        service.datastore.case(name)
    request = {
        **options.model_dump(exclude={"client_id"}),
        "model": model,
        "images": images if options.images is None else options.images,
    }
    return service.queues["batch"].submit(request, run_sync)


def _trainer(service: Service, model: str) -> Train:
    if model not in service.trainers:
        raise NotFoundError(f"there is no trainable model {model!r}: choose from {', '.join(service.trainers)}")
    return service.trainers[model]


def _add_job_routes(path: str, action: str, stopper: Role) -> None:
    @router.get(path, name=f"{action} status")
    def status(service: Served, _: Viewer, all: bool = False, check_if_running: bool = False) -> Job | list[Job]:
        """The job that runs, or else the last."""
        queue = service.queues[action]
        jobs = queue.unfinished() or ([] if check_if_running else queue.jobs[-1:])
        if not jobs:
            raise NotFoundError(f"no {action} job is running")
        return queue.jobs if all else jobs[0]

    @router.delete(path, name=f"stop {action}")
    def stop(service: Served, request: Request) -> Job | None:
        require(request.state.user, stopper)
        return service.queues[action].stop()


_add_job_routes("/train/", "train", Role.ADMIN)
_add_job_routes("/scoring/", "scoring", Role.ANNOTATOR)
_add_job_routes("/batch/infer", "batch", Role.ADMIN)
