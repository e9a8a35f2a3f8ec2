"""Learning curves of sino2mumap at the simulated site: cases chosen by uncertainty, against cases chosen by chance.

Run from the checkout: python -m benchmarks.site_curves ANATOMY

Each seed draws a pool from the site's cases. At each number of labels, the packaged model is trained afresh for the
same steps on all of them, with no gate, and then scores the rest of the pool. The error is the mean absolute error of
mu over the head in 1/m, on patients of the other half.
"""

import json
import tempfile
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from torch import nn

from benchmarks.simulated_site import KnownCase, head_case, make_cases
from petac.jobs.scoring import score_case
from petac.jobs.site_training import Lessons, site_recipe
from petac.learning.cache import Cache, Examples, read_example, write_example
from petac.learning.loop import Run, mean_error
from petac.learning.processes import Processes
from petac.learning.selection import Score, rank
from petac.learning.site_examples import parted
from petac.learning.store import ModelStore
from petac.learning.task import SiteCase
from petac.learning.weights import read_model
from petac.mumap.frame import find_frame
from petac.mumap.maps import estimate_maps
from petac.mumap.task import MumapTask, labelled
from petac.pet.read import read_sinogram

TASK = MumapTask()
HEAD_CASE = partial(head_case, cold_brain=False)
STRATEGIES = ("uncertainty", "shuffle")
_EXAMPLES_A_CASE, _PROCEDURAL = 5, 6


@dataclass(frozen=True)
class Candidate:
    score: Score
    examples: list[Path]
    """What its label would give. The first is the scan as it is."""

    def scored_by(self, network: nn.Module) -> "Candidate":
        uncertainty = estimate_maps(network, read_example(self.examples[0])).score
        return replace(self, score=replace(self.score, uncertainty=uncertainty))


def candidate(case: KnownCase, rng: np.random.Generator) -> Candidate:
    paths = [case.path.with_suffix(f".{number}.npy") for number in range(_EXAMPLES_A_CASE)]
    examples = islice(TASK.learn_from(SiteCase(case.path.stem, case.path, case.label), rng), len(paths))
    for path, example in zip(paths, examples, strict=True):
        write_example(path, example)
    return Candidate(score_case("sinogram", case.path, ModelStore()), paths)


def trained(taken: list[Candidate], procedural: list[Path], steps: int, seed: int) -> nn.Module:
    own, rehearsal = parted([path for case in taken for path in case.examples])
    store = ModelStore()
    packaged = store.path(TASK.name)
    lessons = Lessons(packaged, packaged, Examples(own), Examples(rehearsal + procedural), Examples([]))
    with tempfile.TemporaryDirectory() as folder:
        run = Run(TASK, site_recipe(TASK, 0, steps, seed), store.card(TASK.name).child(), Path(folder))
        lessons.teach(run, Processes())
        return read_model(run.weights, TASK).network


def main(
    anatomy: Path,
    labels: Annotated[list[int] | None, typer.Option(help="Train when this many are in.  [default: 2, 4, 8]")] = None,
    cases: Annotated[int, typer.Option(help="The site's cases.")] = 24,
    pool: Annotated[int, typer.Option(help="How many of them each seed chooses among.")] = 16,
    tests: Annotated[int, typer.Option(help="Cases to measure on.")] = 12,
    steps: Annotated[int, typer.Option(help="Of each training.")] = 40,
    seeds: int = 5,
) -> None:
    counts = sorted(labels or [2, 4, 8])
    with tempfile.TemporaryDirectory() as name:
        folder, rng = Path(name), np.random.default_rng(0)
        site = [candidate(case, rng) for case in make_cases(HEAD_CASE, anatomy, 0, folder / "studies", cases, 0)]
        unseen = [
            labelled(find_frame(read_sinogram(case.path, rebinned=True)), case.truth)
            for case in make_cases(HEAD_CASE, anatomy, 1, folder / "tests", tests, 0)
        ]
        procedural = [Cache(folder, "train").simulate(TASK, None, 0, number) for number in range(_PROCEDURAL)]
        print(json.dumps({"labels": 0, "error": 100 * mean_error(TASK, ModelStore().load(TASK).network, unseen)}))

        def curve(strategy: str, seed: int) -> list[float]:
            waiting = {str(number): site[number] for number in np.random.default_rng(seed).permutation(cases)[:pool]}
            taken, errors = [], []
            for count in counts:
                while len(taken) < count:
                    best = rank({key: case.score for key, case in waiting.items()}, [case.score for case in taken])
                    taken.append(waiting.pop(best[0] if strategy == "uncertainty" else next(iter(waiting))))
                network = trained(taken, procedural, steps, seed)
                errors.append(100 * mean_error(TASK, network, unseen))
                if strategy == "uncertainty" and count < counts[-1]:
                    waiting = {key: case.scored_by(network) for key, case in waiting.items()}
            print(json.dumps({"strategy": strategy, "seed": seed, "errors": np.round(errors, 4).tolist()}), flush=True)
            return errors

        curves = np.array([[curve(strategy, seed) for strategy in STRATEGIES] for seed in range(seeds)])
    print(f"| Labels | {' | '.join(STRATEGIES)} | Seeds in which uncertainty is better |")
    for count, errors in zip(counts, curves.T, strict=True):
        cells = " | ".join(f"{row.mean():.3f} ± {row.std(ddof=1):.3f}" for row in errors)
        print(f"| {count} | {cells} | {sum(errors[0] < errors[1])} of {seeds} |")


if __name__ == "__main__":
    typer.run(main)
