"""The HTTP interface. It speaks MONAI Label's protocol, and has only the routes that are listed here."""

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import RedirectResponse
from monailabel.config import settings
from starlette.exceptions import HTTPException as StarletteException

from petac.server.failures import answer_failure
from petac.server.guard import Guard
from petac.server.routes import absent, auth, cases, infer, labels, learning, sessions
from petac.server.service import Service
from petac.server.web.routes import add_routes


def create_api(service: Service) -> FastAPI:
    # The pages that document an API load their scripts from the internet, so there is only /openapi.json.
    api = FastAPI(title="petac", version=service.identity["version"], docs_url=None, redoc_url=None)
    api.state.service = service
    for routes in (auth, cases, labels, sessions, infer, learning, absent):
        api.include_router(routes.router)
    add_routes(api, service)
    for kind in (StarletteException, RequestValidationError):
        api.add_exception_handler(kind, answer_failure)

    @api.get("/", include_in_schema=False)
    async def open_viewer() -> RedirectResponse:
        return RedirectResponse("/ohif/")

    origins = [str(origin).rstrip("/") for origin in settings.MONAI_LABEL_CORS_ORIGINS]
    hosts = service.settings.hosts.replace(",", " ").split()
    api.add_middleware(Guard, service.logins, hosts, origins, service.settings.max_upload_mb * 2**20)
    if origins:
        api.add_middleware(CORSMiddleware, allow_origins=origins, allow_methods=["*"], allow_headers=["*"])
    return api
