"""OHIF's files from the MONAI Label wheel, with petac's settings and extension and no link to the internet."""

import re
from pathlib import Path

import monailabel
from fastapi import APIRouter
from fastapi.responses import FileResponse, HTMLResponse, Response

from petac.resources import resource
from petac.server.errors import NotFoundError

BUNDLE = Path(monailabel.__file__).parent / "endpoints" / "static" / "ohif"
OUTSIDE_TAGS = re.compile(r'<link[^>]*"https://[^>]*>|<script[^>]*init-service-worker[^>]*></script>')
OUTSIDE_IMPORTS = re.compile(r"@import url\(https://[^)]*\);")
HASHED_NAME = re.compile(r"[0-9a-f]{20}\.(js|wasm)$")

router = APIRouter(prefix="/ohif", include_in_schema=False)


@router.get("")
@router.get("/")
@router.get("/review")
@router.get("/review/petac")
def page() -> Response:
    return HTMLResponse(OUTSIDE_TAGS.sub("", (BUNDLE / "index.html").read_text()))


@router.get("/app.bundle.css")
def styles() -> Response:
    return Response(OUTSIDE_IMPORTS.sub("", (BUNDLE / "app.bundle.css").read_text()), media_type="text/css")


@router.get("/app-config.js")
def settings() -> Response:
    return extension_file("app-config.js")


@router.get("/petac/{name:path}")
def extension_file(name: str) -> Response:
    return FileResponse(_file_in(resource("plugin/ohif"), name))


@router.get("/{name:path}")
def bundle_file(name: str) -> Response:
    if name == "index.html":
        return page()
    # The bundle is 20 MB, and each case opens in a new page.
    headers = {"cache-control": "private, max-age=31536000, immutable"} if HASHED_NAME.search(name) else None
    return FileResponse(_file_in(BUNDLE, name), headers=headers)


def _file_in(folder: Path, name: str) -> Path:
    path = folder / name
    if not re.fullmatch(r"([\w-][\w.-]{0,99}/){0,4}[\w-][\w.-]{0,99}", name) or not path.is_file():
        raise NotFoundError("the viewer has no such file")
    return path
