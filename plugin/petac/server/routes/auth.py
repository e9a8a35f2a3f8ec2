"""Logging in: Slicer's dialog posts to /auth/token, and the browser has a page."""

import re
from importlib.resources import files
from typing import Annotated, Any

from fastapi import APIRouter, Form, HTTPException, Request
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from jinja2 import Template

from petac.server.errors import SourceError
from petac.server.guard import address_of
from petac.server.logins import COOKIE, SESSION_S
from petac.server.routes.common import Served

router = APIRouter(tags=["Login"])
Field = Annotated[str, Form()]

_PAGE = Template(files(__package__).joinpath("login.html").read_text("utf-8"), autoescape=True)


@router.get("/auth/")
def is_login_required(service: Served) -> dict[str, bool]:
    return {"enabled": service.logins.are_required()}


@router.post("/auth/token")
def fetch_token(service: Served, request: Request, username: Field = "", password: Field = "") -> dict[str, str]:
    return {"access_token": service.logins.log_in(username, password, address_of(request)), "token_type": "Bearer"}


@router.get("/auth/token/valid")
def whose_token(request: Request) -> dict[str, Any]:
    return {"username": request.state.user.name, "roles": sorted(request.state.user.roles)}


@router.get("/login", include_in_schema=False)
def login_page() -> HTMLResponse:
    return HTMLResponse(_PAGE.render())


@router.post("/login", include_in_schema=False)
def log_in(service: Served, request: Request, username: Field = "", password: Field = "", next: str = "/") -> Response:
    try:
        token = service.logins.log_in(username, password, address_of(request))
    except HTTPException as error:
        return HTMLResponse(_PAGE.render(username=username, problem=error.detail), error.status_code)
    except SourceError as error:
        return HTMLResponse(_PAGE.render(username=username, problem=str(error)), 502)
    response = RedirectResponse(next if re.fullmatch(r"/(?![/\\])[!-~]*", next) else "/", 303)
    is_secure = request.url.scheme == "https"
    response.set_cookie(COOKIE, token, SESSION_S, httponly=True, samesite="strict", secure=is_secure)
    return response


@router.post("/logout", include_in_schema=False)
def log_out() -> Response:
    response = RedirectResponse("/login", 303)
    response.delete_cookie(COOKIE)
    return response
