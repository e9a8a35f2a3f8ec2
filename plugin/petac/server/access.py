"""Types for a route's arguments: `def route(user: Annotator)` lets only annotators in."""

from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import Depends, HTTPException, Request

from petac.server.accounts import Role, User


def require(user: User, role: Role) -> User:
    if role not in user.roles:
        raise HTTPException(403, f"this needs the {role} role")
    return user


def _holding(role: Role) -> Callable[[Request], Awaitable[User]]:
    async def check(request: Request) -> User:
        return require(request.state.user, role)

    return check


Viewer = Annotated[User, Depends(_holding(Role.VIEWER))]
Annotator = Annotated[User, Depends(_holding(Role.ANNOTATOR))]
Admin = Annotated[User, Depends(_holding(Role.ADMIN))]
