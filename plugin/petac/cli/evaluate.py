"""`petac evaluate`."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

from typer import Option, Typer, echo

from petac.cli.options import Site
from petac.errors import InputError

evaluate = Typer(help="Score a model on simulated scans.", no_args_is_help=True, rich_markup_mode=None)

_METHOD_HELP = "Repeat to compare; `dli:FILE.safetensors` tries other weights.  [default: li, nmar, dlp, dli]"


@evaluate.command("mar")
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
    _print_scores(score_scans(anatomy, methods, scans, seed, ModelStore(site)), summarise)


@evaluate.command("mumap")
def evaluate_mumap(
    anatomy: Annotated[
        Path | None, Option(help="Real anatomy, whose test heads are used in place of phantoms.")
    ] = None,
    model: Annotated[list[str] | None, Option(help="Repeat to compare; each is tested against the first.")] = None,
    scans: Annotated[int, Option(min=1, max=10_000)] = 24,
    seed: Annotated[int, Option(min=0)] = 0,
    scanner: Annotated[str | None, Option(help="One scanner in place of a mix.")] = None,
    tracer: Annotated[str, Option(help="fdg, amyloid, dopamine, amino-acid, cold-brain, brain-only, mixed.")] = "fdg",
    tof: Annotated[bool, Option("--tof", help="Keep time of flight where the scanner has it.")] = False,
    craniectomy: Annotated[bool, Option("--craniectomy", help="Take a flap from each skull.")] = False,
    pet: Annotated[bool, Option(help="Also reconstruct the PET with each map.")] = True,
    hypometabolism: Annotated[bool, Option("--hypometabolism", help="Dim a lobe by 0 to 80 % instead.")] = False,
) -> None:
    """Score mu-map models on simulated scans of heads left out of training: a line of JSON each, then a summary."""
    from petac.mumap.evaluate import Cohort, score_hypometabolism, score_scans, summarise
    from petac.mumap.uptake import TRACERS

    if tracer not in (*TRACERS, "mixed"):
        raise InputError(f"There is no tracer {tracer!r}: choose from {', '.join(TRACERS)} or mixed.")
    models = list(dict.fromkeys(model or ["sino2mumap"]))
    if hypometabolism and len(models) > 1:
        raise InputError("--hypometabolism takes one model.")
    cohort = Cohort(anatomy, scans, seed, scanner, None if tracer == "mixed" else tracer, craniectomy, tof)
    scores = score_hypometabolism(cohort, *models) if hypometabolism else score_scans(cohort, models, pet=pet)
    _print_scores(scores, summarise)


def _print_scores(scores: Iterable[Any], summarise: Callable[[list[Any]], Any]) -> None:
    rows = []
    for row in scores:
        rows.append(row)
        echo(json.dumps(row))
    echo(json.dumps(summarise(rows), indent=2))
