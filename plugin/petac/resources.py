"""Where the files that ship beside the code are, in a wheel and in a checkout."""

from pathlib import Path
from typing import Literal

_PACKAGE = Path(__file__).resolve().parent


def resource(name: Literal["sample-data", "apps/petac", "plugin/ohif", "plugin/slicer"]) -> Path:
    """The folder with that path in the repository. Treat it as read-only."""
    bundled = _PACKAGE / "bundled"
    return (bundled if bundled.is_dir() else _PACKAGE.parents[1]) / name
