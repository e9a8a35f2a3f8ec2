"""What the client is told when something fails, and what the log is: never a patient's name or id."""

import logging
import traceback
import warnings

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import ValidationError
from starlette.exceptions import HTTPException

from petac.errors import InputError, ModelError
from petac.server.errors import ConflictError, NotFoundError, SourceError, is_disk_full

logger = logging.getLogger(__name__)

STATUSES = {NotFoundError: 404, ConflictError: 409, InputError: 400, SourceError: 502, ModelError: 503}


def answer_failure(_request: Request, error: Exception) -> JSONResponse:
    status, message = explain(error)
    return JSONResponse({"detail": message}, status, error.headers if isinstance(error, HTTPException) else None)


def explain(error: Exception) -> tuple[int, str]:
    """An HTTP status, and one line for the user."""
    if is_disk_full(error) or is_disk_full(error.__cause__):  # FastAPI wraps what fails while it spools an upload
        logger.error("The disk is full")
        return 507, "the server's disk is full: this was not saved, and nothing saved before is lost"
    if isinstance(error, HTTPException):
        return error.status_code, error.detail
    if isinstance(error, RequestValidationError | ValidationError):
        first = error.errors()[0]
        return 422, f"{'.'.join(map(str, first['loc'])) or 'params'}: {first['msg']}"
    for kind, status in STATUSES.items():
        if isinstance(error, kind):
            return status, str(error)
    # An exception's text may hold a file's name, so only its type and its place in the code are logged.
    logger.error("Unexpected %s\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
    return 500, f"the server failed with {type(error).__name__}: its log says where"


def keep_patients_out_of_logs() -> None:
    logging.getLogger("uvicorn.access").addFilter(_shorten_url)
    for library in ("dicomweb_client", "highdicom", "pydicom", "python_multipart", "urllib3"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
        warnings.filterwarnings("ignore", module=library)  # they quote header values


def _shorten_url(record: logging.LogRecord) -> bool:
    """Keep only the first step of the path, since ids and UIDs travel in the rest and in the query."""
    if isinstance(record.args, tuple):
        client, method, url, *rest = record.args
        record.args = (client, method, "/".join(str(url).partition("?")[0].split("/")[:2]), *rest)
    return True
