"""`petac evaluate mumap`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option, echo

from petac.errors import InputError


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
    from petac.mumap import evaluate
    from petac.mumap.uptake import TRACERS

    if tracer not in (*TRACERS, "mixed"):
        raise InputError(f"There is no tracer {tracer!r}: choose from {', '.join(TRACERS)} or mixed.")
    models = list(dict.fromkeys(model or ["sino2mumap"]))
    if hypometabolism and len(models) > 1:
        raise InputError("--hypometabolism takes one model.")
    cohort = evaluate.Cohort(anatomy, scans, seed, scanner, None if tracer == "mixed" else tracer, craniectomy, tof)
    rows = []
    for row in (
        evaluate.score_hypometabolism(cohort, *models)
        if hypometabolism
        else evaluate.score_scans(cohort, models, pet=pet)
    ):
        rows.append(row)
        echo(json.dumps(row))
    echo(json.dumps(evaluate.summarise(rows), indent=2))
