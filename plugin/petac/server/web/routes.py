"""Everything that the browser needs."""

from fastapi import FastAPI

from petac.server.service import Service
from petac.server.web import bundle, dicomweb, review
from petac.server.web.studies import Studies


def add_routes(api: FastAPI, service: Service) -> None:
    api.state.studies = Studies(service)
    for routes in (bundle, dicomweb, review):
        api.include_router(routes.router)
