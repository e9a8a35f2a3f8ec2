"""What every request must pass before any route sees it, or its body is read."""

import socket
from collections.abc import Collection
from urllib.parse import urlencode, urlsplit

from fastapi import HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse, Response
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from petac.server.accounts import Role, User
from petac.server.addresses import is_loopback
from petac.server.failures import answer_failure
from petac.server.logins import COOKIE, Logins

LOCAL_USER = User("local", frozenset(Role))
PUBLIC_PATHS = {"/auth/", "/auth/token", "/login"}
UPLOAD_PATHS = ("/datastore/", "/session/", "/infer/", "/viewer/", "/model/")
UPLOAD_TYPES = ("multipart/form-data", "application/octet-stream")
MAX_PLAIN_BYTES = 2**20
PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip")
RESPONSE_HEADERS = {
    # The viewer's bundle needs inline scripts and eval; what matters here is that no other host can be reached.
    "content-security-policy": "default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'; frame-ancestors 'self'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


class Guard:
    def __init__(
        self, app: ASGIApp, logins: Logins, hosts: Collection[str], origins: Collection[str], max_upload_bytes: int
    ) -> None:
        self._app = app
        self._logins = logins
        self._hosts = {name.lower() for name in (*hosts, socket.gethostname())}
        self._origins = origins
        self._max_upload_bytes = max_upload_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, started = Request(scope), False

        async def send_with_headers(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started, headers = True, MutableHeaders(scope=message)
                for name, value in RESPONSE_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        try:
            route = await self._admit(request) or self._app
            await route(scope, self._limited(request, receive), send_with_headers)
        except Exception as error:
            answer = answer_failure(request, error)
            if not started:
                await answer(scope, receive, send_with_headers)

    async def _admit(self, request: Request) -> Response | None:
        """Note who asks, or else raise the refusal or return the way to the login page."""
        has_login = self._logins.are_required()
        self._check_client(request, has_login)
        self._check_host(request, has_login)
        self._check_origin(request)
        if _path(request) in PUBLIC_PATHS:
            return None
        request.state.user = await run_in_threadpool(self._identify, request) if has_login else LOCAL_USER
        if request.state.user is None:
            if request.method == "GET" and "text/html" in request.headers.get("accept", ""):
                wanted = request.url.path + (f"?{request.url.query}" if request.url.query else "")
                return RedirectResponse(f"/login?{urlencode({'next': wanted})}", 303)
            raise HTTPException(401, "log in first", {"WWW-Authenticate": "Bearer"})
        if not request.state.user.roles:
            raise HTTPException(403, "this user has no role on this server")
        return None

    def _check_client(self, request: Request, has_login: bool) -> None:
        if is_loopback(address_of(request)) and not any(name in request.headers for name in PROXY_HEADERS):
            return
        if not has_login:
            raise HTTPException(403, "only the server's own machine is served until a user is added: see `petac user`")
        if request.scope["scheme"] != "https":
            raise HTTPException(403, "other machines are served over HTTPS only")

    def _check_host(self, request: Request, has_login: bool) -> None:
        """A page on another site can point its own name at this machine, and then counts as the same origin."""
        try:
            host = urlsplit(f"//{request.headers.get('host', '')}").hostname or ""
        except ValueError:
            host = ""
        if is_loopback(host) or host == "0.0.0.0":  # the address that the stock command prints
            return
        if not has_login or (host not in self._hosts and host != request.scope["server"][0]):
            raise HTTPException(403, "this server does not answer to that host name")

    def _check_origin(self, request: Request) -> None:
        origin = request.headers.get("origin")
        if origin is not None:
            is_own = origin in self._origins or origin == f"{request.scope['scheme']}://{request.headers['host']}"
        else:  # an image or script tag sends no origin; a link from elsewhere may still open a page
            is_link = request.method == "GET" and request.headers.get("sec-fetch-dest") == "document"
            is_own = is_link or request.headers.get("sec-fetch-site", "none") in ("none", "same-origin")
        if not is_own:
            raise HTTPException(403, "requests from pages of another origin are refused")

    def _identify(self, request: Request) -> User | None:
        token = request.headers.get("authorization", "").partition(" ")[2] or request.cookies.get(COOKIE)
        if token:
            return self._logins.user_of(token)
        if (request.method, _path(request)) == ("GET", "/datastore/image"):
            return self._logins.downloads.pop((address_of(request), request.query_params.get("image")))
        return None

    def _limited(self, request: Request, receive: Receive) -> Receive:
        is_upload = _path(request).startswith(UPLOAD_PATHS)
        is_upload &= request.headers.get("content-type", "").startswith(UPLOAD_TYPES)
        limit = self._max_upload_bytes if is_upload else MAX_PLAIN_BYTES
        too_large = HTTPException(413, f"the request is over the limit of {limit // 2**20} MB")
        # Once logged in, MONAI Label's client repeats its last upload's length in requests that have no body.
        if request.method in ("POST", "PUT") and int(request.headers.get("content-length", 0)) > limit:
            raise too_large
        received = 0

        async def counting() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                raise too_large
            return message

        return counting


def _path(request: Request) -> str:
    return request.scope["path"].removeprefix(request.scope.get("root_path", ""))


def address_of(request: Request) -> str:
    return request.client.host if request.client else ""
