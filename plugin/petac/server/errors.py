"""Errors that have an HTTP status of their own."""

import errno

from petac.errors import InputError


class NotFoundError(InputError):
    """There is no such case, label, model or result."""


class ConflictError(InputError):
    """Doing this would overwrite something, or run a job twice."""


class SourceError(RuntimeError):
    """Another system, such as the PACS, cannot be reached. The message is one line that names no patient."""


def is_disk_full(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
