"""How much a model gains at a site that it was not trained for, with the clinician played over HTTP.

Run from the checkout: python -m benchmarks.site_learning MODEL ANATOMY

`error` is the mean absolute error of mu in percent for sino2mumap, and otherwise the RMSE in HU, on patients whom the
server never sees. For a learning curve, give a larger --pool, several --labels and each --strategy and --seed.
"""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np
import requests
import typer
from scipy.stats import spearmanr

from benchmarks.simulated_site import ct_case, errors, head_case
from petac.imaging.files import name_of, write_volume
from petac.learning.store import ModelStore
from tests.server.running import running_server


def main(
    model: str,
    anatomy: Path,
    labels: Annotated[list[int] | None, typer.Option(help="Train when this many are in.  [default: 10]")] = None,
    pool: Annotated[int, typer.Option(help="The site's cases.")] = 10,
    tests: Annotated[int, typer.Option(help="Cases to measure on.")] = 12,
    minutes: Annotated[float, typer.Option(help="CPU minutes of each training.")] = 10,
    strategy: Annotated[str, typer.Option(help="uncertainty, or shuffle for chance.")] = "uncertainty",
    seed: int = 0,
    keep: Annotated[Path | None, typer.Option(help="Copy the weights that serve here, for PETAC_WEIGHTS.")] = None,
) -> None:
    make = head_case if model == "sino2mumap" else ct_case
    with tempfile.TemporaryDirectory() as name:
        folder, store = Path(name), ModelStore(Path(name, "site"))
        for part in ("studies", "tests"):
            (folder / part).mkdir()
        made = [make(anatomy, 0, folder / f"studies/case{n}", np.random.default_rng([seed, 0, n])) for n in range(pool)]
        cases = {name_of(case.path): case for case in made}
        unseen = [make(anatomy, 1, folder / f"tests/case{n}", np.random.default_rng([0, 1, n])) for n in range(tests)]

        def measure(**facts: object) -> None:
            rows = [errors(model, case, store) for case in unseen]
            columns = {key: [row[key] for row in rows] for key in rows[0]}
            figures = {key: np.mean(values) for key, values in columns.items()}
            figures["spearman"] = spearmanr(columns["uncertainty"], columns["error"]).statistic
            print(json.dumps({key: round(float(value), 4) for key, value in figures.items()} | facts), flush=True)

        measure(labels=0, version=store.card(model).version)
        with running_server(folder / "studies", folder) as server:

            def call(method: str, path: str, **arguments: object) -> dict:
                answer = requests.request(method, server.url + path, **arguments)
                assert answer.ok, answer.text
                return answer.json()

            submitted = 0
            for wanted in sorted(labels or [10]):
                if strategy == "uncertainty" and wanted < pool:
                    call("POST", "/scoring/?run_sync=true")
                for _ in range(submitted, wanted):
                    image = call("POST", f"/activelearning/{strategy}", json={"client_id": "clinician"})["id"]
                    write_volume(cases[image].label, label := folder / "label.nrrd")
                    call("PUT", f"/datastore/label?image={image}", files={"label": (label.name, label.read_bytes())})
                submitted = wanted
                job = call("POST", f"/train/{model}?run_sync=true", json={"minutes": minutes, "seed": seed})
                measure(labels=wanted, version=store.card(model).version, verdict=job["details"][0])
        if keep:
            keep.mkdir(parents=True, exist_ok=True)
            for suffix in (".safetensors", ".json"):
                shutil.copy(store.path(model).with_suffix(suffix), keep / f"{model}{suffix}")


if __name__ == "__main__":
    typer.run(main)
