"""`petac evaluate mar`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option, echo

from petac.cli.mar import Site

_METHOD_HELP = "Repeat to compare; `dli:FILE.safetensors` tries other weights.  [default: li, nmar, dlp, dli]"


def evaluate_mar(
    anatomy: Annotated[Path | None, Option(help="Real anatomy, whose test patients are used, not phantoms.")] = None,
    method: Annotated[list[str] | None, Option(help=_METHOD_HELP)] = None,
    scans: Annotated[int, Option(min=1, max=10_000)] = 60,
    seed: Annotated[int, Option(min=0)] = 0,
    site: Site = None,
) -> None:
    """Score MAR on simulated scans of patients left out of training: a line of JSON each, then a summary."""
    from petac.ct.evaluate import score_scans, summarise
    from petac.learning.store import ModelStore

    methods = list(dict.fromkeys(method or ["li", "nmar", "dlp", "dli"]))
    rows = []
    for row in score_scans(anatomy, methods, scans, seed, ModelStore(site)):
        rows.append(row)
        echo(json.dumps(row))
    echo(json.dumps(summarise(rows), indent=2))
