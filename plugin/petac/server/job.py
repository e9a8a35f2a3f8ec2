"""The process behind a `JobQueue`'s job. It reads the request as a line of JSON, and prints the outcome as its last."""

import json
import os
import signal
import sys
from collections.abc import Callable
from dataclasses import asdict
from http import HTTPStatus
from pathlib import Path
from threading import Thread
from typing import Any

import numpy as np

from petac.imaging.volume import Volume
from petac.learning.selection import Score, features_of, write_score
from petac.learning.store import ModelStore
from petac.server.datastore import Datastore, open_datastore
from petac.server.errors import ConflictError, SourceError
from petac.server.failures import explain, keep_patients_out_of_logs
from petac.server.labels import FINAL, ORIGINAL
from petac.server.models import DEFAULT_MODELS, find_model
from petac.server.options import Images
from petac.server.results import Results
from petac.server.selector import unscored


def train(datastore: Datastore, model: str, multi_gpu: bool, **options: Any) -> dict[str, Any]:
    import torch

    from petac.jobs.site_training import train_at_site

    cases = datastore.site_cases(find_model(model).kind)
    any_gpu = multi_gpu and (os.environ.get("PETAC_DEVICE") or "cuda") == "cuda"
    processes = max(torch.cuda.device_count(), 1) if any_gpu else 1
    return asdict(train_at_site(model, datastore.site.root, cases, processes=processes, **options))


def infer_all(
    datastore: Datastore,
    model: str,
    images: Images | list[str],
    save_label: bool = False,
    label_tag: str | None = None,
    max_batch_size: int = 0,
) -> dict[str, Any]:
    """Compute the results ahead, so that they open at once."""
    if isinstance(images, list):
        cases = [datastore.case(name) for name in images]
    else:
        cases = [
            case
            for case in sorted(datastore.cases(), key=lambda case: case.id)
            if case.kind == find_model(model).kind
            and images in ("all", "labeled" if datastore.labels.latest(case, label_tag or FINAL) else "unlabeled")
        ]
    results, done, refused = Results(datastore), 0, {}
    for case in cases[: max_batch_size or None]:
        try:
            if save_label:
                results.save_label(case, model, label_tag or ORIGINAL)
            results.run(case, model)
            done += 1
        except Exception as error:
            refused[case.id] = _fault_of_one_case(error)
    return {"reason": f"Cases done: {done}. Refused: {len(refused)}.", "done": done, "refused": refused}


def score(datastore: Datastore, most: int | None) -> dict[str, Any]:
    from petac.jobs.scoring import score_case

    store, done = ModelStore(datastore.site.root), 0
    for case in unscored(datastore)[:most]:
        task = DEFAULT_MODELS[case.kind]
        try:
            with datastore.reading(case) as source:
                found = score_case(case.kind, source, store)
        except (ConflictError, SourceError):  # it may still be arriving, so the next job tries again
            continue
        except Exception as error:  # it has nothing to teach, and is not tried again until the model changes
            _fault_of_one_case(error)
            found = Score(task, store.card(task).version, 0.0, features_of(Volume(np.zeros((1, 1, 1)), np.eye(4))))
        write_score(datastore.site.cache(case), found)
        done += 1
    return {"reason": f"Cases scored: {done}.", "done": done}


def _fault_of_one_case(error: Exception) -> str:
    """What to tell the user. Damaged weights and a full disk would fail every case, so they end the job."""
    status, reason = explain(error)
    if status in (HTTPStatus.SERVICE_UNAVAILABLE, HTTPStatus.INSUFFICIENT_STORAGE):
        raise error
    return reason


ACTIONS: dict[str, Callable[..., dict[str, Any]]] = {"train": train, "batch": infer_all, "scoring": score}


def _end_with_the_server() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns only when the server's end of the pipe closes
    os.killpg(os.getpid(), signal.SIGKILL)


def main(action: str, site: str) -> None:
    request = json.loads(sys.stdin.readline())
    keep_patients_out_of_logs()
    os.nice(10)  # a clinician who waits for a result comes first
    Thread(target=_end_with_the_server, daemon=True).start()
    try:
        outcome = ACTIONS[action](open_datastore(Path(site)), **request)
    except Exception as error:
        outcome = {"failed": True, "reason": explain(error)[1]}
    print(json.dumps(outcome, default=float), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
