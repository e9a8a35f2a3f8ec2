"""Users and roles from Keycloak, under MONAI Label's own settings."""

from typing import Any

import jwt
import requests
from monailabel.config import settings
from monailabel.endpoints.user.auth import get_public_key, token_uri

from petac.server.accounts import Role, User
from petac.server.errors import SourceError

UNREACHABLE = "Keycloak cannot be reached, so nobody can log in"


def is_enabled() -> bool:
    return settings.MONAI_LABEL_AUTH_ENABLE


def fetch_token(name: str, password: str) -> str | None:
    """Keycloak's token for this user, or None if it refuses the password."""
    form = {
        "client_id": settings.MONAI_LABEL_AUTH_CLIENT_ID,
        "grant_type": "password",
        "username": name,
        "password": password,
    }
    try:
        answer = requests.post(token_uri(), data=form, timeout=settings.MONAI_LABEL_AUTH_TIMEOUT)
        if answer.status_code in (400, 401):
            return None
        answer.raise_for_status()
        return answer.json()["access_token"]
    except requests.RequestException as error:
        raise SourceError(UNREACHABLE) from error


def user_of(token: str) -> User:
    """Raises jwt.InvalidTokenError. MONAI Label's `from_token` names no algorithm, so PyJWT 2 refuses it any token."""
    try:
        key = get_public_key(settings.MONAI_LABEL_AUTH_REALM_URI)
    except requests.RequestException as error:
        raise SourceError(UNREACHABLE) from error
    name_claim = settings.MONAI_LABEL_AUTH_TOKEN_USERNAME
    claims = jwt.decode(token, key, ["RS256"], {"verify_aud": False, "require": ["exp", name_claim]})
    held: Any = claims
    for step in settings.MONAI_LABEL_AUTH_TOKEN_ROLES.split("#"):
        held = held.get(step) or {}
    roles = {
        Role.VIEWER: settings.MONAI_LABEL_AUTH_ROLE_USER,
        Role.ANNOTATOR: settings.MONAI_LABEL_AUTH_ROLE_ANNOTATOR,
        Role.ADMIN: settings.MONAI_LABEL_AUTH_ROLE_ADMIN,
    }
    held = [held] if isinstance(held, str) else held
    return User(claims[name_claim], frozenset(role for role, name in roles.items() if name in held))
