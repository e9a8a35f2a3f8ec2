"""MONAI Label's routes that petac does not have. Each says why, so that a script's author knows what to do."""

from fastapi import APIRouter, HTTPException

router = APIRouter(include_in_schema=False)

_LABELS_STAY = "a label's record is never changed: submit the label again, or under another tag"
_NO_SLIDES = "petac has no whole-slide models"
ABSENT = {
    ("PUT DELETE", "/model/{model}"): (403, "weights cannot be changed over HTTP: train here, or use `petac models`"),
    ("GET", "/datastore/dataset"): (404, "there is no archive: list /datastore/?output=all, and download one by one"),
    ("PUT", "/datastore/label/info"): (404, _LABELS_STAY),
    ("PUT", "/datastore/updatelabelinfo"): (404, _LABELS_STAY),
    ("POST", "/infer/wsi/{model}"): (404, _NO_SLIDES),
    ("POST", "/infer/wsi_v2/{model}"): (404, _NO_SLIDES),
    ("GET", "/logs/{rest:path}"): (404, "logs are not served: read them on the server, in the app's logs folder"),
    ("GET POST", "/proxy/{rest:path}"): (404, "nothing is passed on to a PACS: the cases are at /dicomweb/studies"),
    ("POST", "/reload"): (404, "new cases and promoted models are picked up with no restart"),
}


def _refuse(methods: str, path: str, status: int, reason: str) -> None:
    @router.api_route(path, methods=methods.split())
    async def refuse() -> None:
        raise HTTPException(status, reason)


for _route, _answer in ABSENT.items():
    _refuse(*_route, *_answer)
