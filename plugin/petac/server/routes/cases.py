"""Listing, uploading and downloading cases."""

from pathlib import Path
from typing import Any, Literal

from fastapi import APIRouter, BackgroundTasks, Request, UploadFile
from fastapi.responses import FileResponse

from petac.errors import InputError
from petac.imaging.files import name_of
from petac.server.access import Admin, Annotator, Viewer
from petac.server.case import Case
from petac.server.datastore import CORRECTED, check_pair
from petac.server.errors import NotFoundError
from petac.server.formats import checksum_of, kind_of
from petac.server.guard import address_of
from petac.server.models import DEFAULT_MODELS
from petac.server.options import CaseInfo, UploadOptions
from petac.server.routes.common import Params, Served, describe, file_answer, receive
from petac.server.routes.labels import describe_label
from petac.server.service import Service

router = APIRouter(tags=["Cases"])


@router.get("/info/")
def info(service: Served, _: Viewer) -> dict[str, Any]:
    return service.info()


@router.get("/datastore/")
def list_cases(service: Served, _: Viewer, output: Literal["stats", "all"] = "stats") -> dict[str, Any]:
    if output == "stats":
        return service.datastore.status(fresh=True)
    labels, objects = service.datastore.labels, {}
    for case in service.datastore.cases(fresh=True):
        latest = {tag: label for tag in labels.tags(case) if (label := labels.latest(case, tag))}
        objects[case.id] = {
            "image": {"ext": ".nrrd", "info": describe(service, case)},
            "labels": {tag: {"ext": ".nrrd", "info": describe_label(case, label)} for tag, label in latest.items()},
        }
    return {"objects": objects}


@router.put("/datastore/")
@router.put("/datastore/image")
def upload(
    service: Served,
    _: Annotator,
    request: Request,
    later: BackgroundTasks,
    file: UploadFile,
    image: str = "",
    params: Params = "{}",
) -> dict[str, Any]:
    """A CT as NIfTI, NRRD or a zip of DICOM files, or a sinogram as a zip of Interfile."""
    options = UploadOptions.model_validate_json(params)
    paired_ct = service.datastore.case(options.paired_ct) if options.paired_ct else None
    with service.site.staging() as staged:
        path = receive(file, staged)
        if path.suffix.lower() in (".hs", ".hdr", ".s", ".nhdr"):
            raise InputError(f"{path.name} is only half of an image: upload a sinogram as a zip, and a CT as one file")
        check_pair(kind_of(path), paired_ct)
        case = service.datastore.add(image or name_of(path), path, options.series)
    service.datastore.set_details(case, options.patient, paired_ct)
    service.datastore.status(fresh=True)
    service.shown.put((address_of(request), case.id), case.key)
    later.add_task(service.score_ahead)
    return {"image": case.id, **describe(service, case)}


@router.delete("/datastore/")
@router.delete("/datastore/image")
def remove(service: Served, _: Admin, id: str) -> dict[str, Any]:
    service.datastore.remove(service.datastore.case(id))
    return service.datastore.status(fresh=True)


@router.get("/datastore/image")
def download(service: Served, _: Viewer, request: Request, image: str) -> FileResponse:
    """The CT or the uncorrected PET as NRRD. With `@corrected` after the id, the corrected CT or the mu-map."""
    case = service.datastore.case(image)
    path = shown_volume(service, case, image.endswith(CORRECTED))
    service.shown.put((address_of(request), case.id), case.key)
    return file_answer(path)


@router.head("/datastore/image", include_in_schema=False)
def check(service: Served, _: Viewer, image: str, check_sum: str = "") -> None:
    """Whether there is such a case, and whether its download has that `[ALGORITHM:]DIGEST`."""
    case, (algorithm, _colon, digest) = service.datastore.case(image), check_sum.lower().rpartition(":")
    if algorithm not in ("", "sha256", "sha512", "md5"):
        raise InputError("a checksum is SHA256, SHA512 or MD5")
    if digest and digest != checksum_of(shown_volume(service, case, image.endswith(CORRECTED)), algorithm or "sha256"):
        raise NotFoundError("the image has another checksum")


@router.get("/datastore/image/info")
def case_info(service: Served, _: Viewer, image: str) -> dict[str, Any]:
    return describe(service, service.datastore.case(image))


@router.put("/datastore/image/info")
def set_case_info(service: Served, _: Annotator, image: str, info: Params = "{}") -> dict[str, Any]:
    """Say whose case it is (`patient`), or which CT a sinogram was scanned with (`paired_ct`)."""
    case, options = service.datastore.case(image), CaseInfo.model_validate_json(info)
    paired_ct = service.datastore.case(options.paired_ct) if options.paired_ct else None
    service.datastore.set_details(case, options.patient, paired_ct)
    return describe(service, case)


def shown_volume(service: Service, case: Case, corrected: bool) -> Path:
    if not corrected:
        return service.datastore.image_path(case)
    return service.results.run(case, DEFAULT_MODELS[case.kind]).path("ct" if case.kind == "ct" else "mu")
