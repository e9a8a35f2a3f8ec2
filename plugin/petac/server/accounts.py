"""The site's own users and their passwords."""

import hashlib
import hmac
import re
import secrets
from dataclasses import dataclass
from enum import StrEnum

from filelock import FileLock

from petac.atomic import write_json
from petac.errors import InputError
from petac.server.site import Site, read_json

MIN_PASSWORD_LENGTH = 10


class Role(StrEnum):
    """In rising order: each of the site's own users also has the roles above theirs in this list."""

    VIEWER = "viewer"
    ANNOTATOR = "annotator"
    ADMIN = "admin"


@dataclass(frozen=True)
class User:
    name: str
    roles: frozenset[Role]


class Accounts:
    """Read from disk at each use, so that a change takes effect while the server runs."""

    def __init__(self, site: Site) -> None:
        self._path = site.root / "users.json"

    def exist(self) -> bool:
        return bool(read_json(self._path))

    def add(self, name: str, password: str, role: Role) -> None:
        """Add a user, or replace their password and role."""
        if not re.fullmatch(r"[\w.@-]{1,64}", name):
            raise InputError("a user's name must be 1 to 64 letters, digits, '.', '@', '-' or '_'")
        if len(password) < MIN_PASSWORD_LENGTH:
            raise InputError(f"a password needs at least {MIN_PASSWORD_LENGTH} characters")
        salt = secrets.token_hex(16)
        self._change(name, {"role": role, "salt": salt, "scrypt": _scrypt(password, salt)})

    def remove(self, name: str) -> None:
        if name not in read_json(self._path):
            raise InputError(f"there is no user named {name}")
        self._change(name, None)

    def verify(self, name: str, password: str) -> str | None:
        """If the password is right, a stamp that stays valid until it is changed."""
        account = read_json(self._path).get(name, {"salt": "", "scrypt": ""})  # an unknown name takes as long
        return account["salt"] if hmac.compare_digest(_scrypt(password, account["salt"]), account["scrypt"]) else None

    def find(self, name: str, stamp: str) -> User | None:
        account = read_json(self._path).get(name)
        if account is None or account["salt"] != stamp:
            return None
        ranks = list(Role)
        return User(name, frozenset(ranks[: ranks.index(Role(account["role"])) + 1]))

    def _change(self, name: str, account: dict[str, str] | None) -> None:
        with FileLock(self._path.with_suffix(".lock")):
            accounts = {**read_json(self._path), name: account}
            write_json(self._path, {key: value for key, value in accounts.items() if value})
            self._path.chmod(0o600)


def _scrypt(password: str, salt: str) -> str:
    return hashlib.scrypt(password.encode(), salt=salt.encode(), n=2**15, r=8, p=3, maxmem=2**26).hex()
