"""How much a model gains at a site that it was not trained for, with the clinician played over HTTP.

Run from the checkout: python -m benchmarks.site_learning MODEL ANATOMY

`error` is the mean absolute error of mu in percent for sino2mumap, and otherwise the RMSE in HU, on patients whom the
server never sees.
"""

import json
import os
import shutil
import tempfile
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import requests
import typer

from benchmarks.simulated_site import KnownCase, ct_case, errors, head_case, make_cases
from petac.imaging.files import name_of, write_volume
from petac.learning.store import ModelStore
from tests.server.running import running_server


def main(
    model: str,
    anatomy: Path,
    labels: Annotated[int, typer.Option(help="The site's cases, all of which are labelled.")] = 10,
    tests: Annotated[int, typer.Option(help="Cases to measure on.")] = 12,
    minutes: Annotated[float, typer.Option(help="CPU minutes of training.")] = 10,
    seed: int = 0,
    cold_brain: Annotated[bool, typer.Option(help="Whether the site's tracer stays out of the brain.")] = True,
    keep: Annotated[Path | None, typer.Option(help="Copy the new weights here, for PETAC_WEIGHTS.")] = None,
) -> None:
    make = partial(head_case, cold_brain=cold_brain) if model == "sino2mumap" else ct_case
    with tempfile.TemporaryDirectory() as name:
        folder, store = Path(name), ModelStore(Path(name, "site"))
        cases = make_cases(make, anatomy, 0, folder / "studies", labels, seed)
        unseen = make_cases(make, anatomy, 1, folder / "tests", tests, 0)

        def measure(**facts: object) -> np.ndarray:
            rows = [errors(model, case, store) for case in unseen]
            means = {key: round(float(np.mean([row[key] for row in rows])), 4) for key in rows[0]}
            print(json.dumps(means | {"version": store.card(model).version} | facts), flush=True)
            return np.array([row["error"] for row in rows])

        before = measure()
        with running_server(folder / "studies", folder) as server:
            verdict = label_and_train(server.url, cases, folder, model, {"minutes": minutes, "seed": seed})
        spent = os.times()
        after = measure(
            verdict=verdict, server_cpu_minutes=round((spent.children_user + spent.children_system) / 60, 1)
        )
        print(f"The error fell by {1 - after.mean() / before.mean():.1%}, in {sum(after < before)} of {tests} cases.")
        if keep:
            keep.mkdir(parents=True, exist_ok=True)
            *_, newest = store.versions(model)
            for suffix in (".safetensors", ".json"):
                shutil.copy(newest.with_suffix(suffix), keep / f"{model}{suffix}")


def label_and_train(url: str, cases: list[KnownCase], scratch: Path, model: str, options: dict[str, float]) -> str:
    """Returns the gate's verdict."""

    def call(method: str, path: str, **arguments: object) -> dict:
        answer = requests.request(method, url + path, **arguments)
        assert answer.ok, answer.text
        return answer.json()

    labels = {name_of(case.path): case.label for case in cases}
    for _ in cases:
        image = call("POST", "/activelearning/random", json={"client_id": "clinician"})["id"]
        write_volume(labels[image], label := scratch / "label.nrrd")
        call("PUT", f"/datastore/label?image={image}", files={"label": (label.name, label.read_bytes())})
    return call("POST", f"/train/{model}?run_sync=true", json=options)["details"][0]


if __name__ == "__main__":
    typer.run(main)
