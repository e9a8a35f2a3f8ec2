"""Passwords in, tokens out. Slicer sends its token as a bearer, and the browser as a cookie."""

import secrets
import time
from contextlib import suppress
from functools import cached_property
from threading import Lock

import jwt
from cachetools import TTLCache
from fastapi import HTTPException

from petac.server import keycloak
from petac.server.accounts import Accounts, Role, User
from petac.server.notes import Notes
from petac.server.site import Site

COOKIE = "petac_session"
SESSION_S = 12 * 3600
MAX_FAILURES = 10
LOCKOUT_S = 300
DOWNLOAD_WINDOW_S = 60


class Logins:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._accounts = Accounts(site)
        self._lock = Lock()
        self._failures: TTLCache[str, int] = TTLCache(100_000, LOCKOUT_S)
        self.downloads: Notes[User] = Notes(DOWNLOAD_WINDOW_S)
        """By address and case. Slicer downloads the sample that it has just been given without sending its token."""

    def are_required(self) -> bool:
        return keycloak.is_enabled() or self._accounts.exist()

    def log_in(self, name: str, password: str, address: str) -> str:
        """A session's token."""
        with self._lock:  # counted before the slow check, so that guesses in parallel are counted too
            if self._failures.get(address, 0) >= MAX_FAILURES:
                raise HTTPException(429, f"too many wrong passwords: wait {LOCKOUT_S // 60} minutes")
            self._failures[address] = self._failures.get(address, 0) + 1
        claims = self._claims(name, password)
        if claims is None:
            raise HTTPException(401, "wrong name or password")
        with self._lock:
            self._failures[address] = self._failures.get(address, 1) - 1
        return jwt.encode({**claims, "exp": int(time.time()) + SESSION_S}, self._secret, "HS256")

    def user_of(self, token: str) -> User | None:
        """The holder of one of our tokens, or of one straight from Keycloak."""
        with suppress(jwt.InvalidTokenError):
            if keycloak.is_enabled() and jwt.get_unverified_header(token).get("alg") != "HS256":
                return keycloak.user_of(token)
            claims = jwt.decode(token, self._secret, ["HS256"])
            if not keycloak.is_enabled():
                return self._accounts.find(claims["sub"], claims.get("stamp", ""))
            if "roles" in claims:
                return User(claims["sub"], frozenset(map(Role, claims["roles"])))
        return None

    def _claims(self, name: str, password: str) -> dict[str, object] | None:
        if not keycloak.is_enabled():
            stamp = self._accounts.verify(name, password)
            return {"sub": name, "stamp": stamp} if stamp else None
        token = keycloak.fetch_token(name, password)
        user = self.user_of(token) if token else None
        return {"sub": user.name, "roles": sorted(user.roles)} if user else None

    @cached_property
    def _secret(self) -> bytes:
        folder = self._site.root / "secret"
        if not folder.exists():
            with self._site.making(folder) as staged:
                (staged / "token.key").write_bytes(secrets.token_bytes(64))  # in a folder that only its owner can open
        return (folder / "token.key").read_bytes()
