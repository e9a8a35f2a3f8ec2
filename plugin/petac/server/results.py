"""What the models made of each case. A result is computed once for each model version and label."""

import hashlib
import json
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from threading import Lock
from typing import Any

import nrrd
import numpy as np

from petac.errors import InputError
from petac.imaging.ct import CtScan
from petac.imaging.files import read_volume, write_volume
from petac.imaging.hounsfield import AIR_HU
from petac.imaging.volume import Volume
from petac.jobs.output import Progress
from petac.learning.store import ModelStore
from petac.server.case import KIND_NAMES, Case, is_key, make_key
from petac.server.datastore import Datastore
from petac.server.errors import ConflictError, NotFoundError
from petac.server.models import DEFAULT_MODELS, Made, Order, find_model, serving_versions
from petac.server.site import DAY_S, older_than, publish, read_json
from petac.tomo.threads import map_threads


@dataclass(frozen=True)
class Result:
    folder: Path
    summary: dict[str, Any]

    @property
    def id(self) -> str:
        return self.folder.name

    @property
    def model(self) -> str:
        return self.summary["model"]

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    def path(self, name: str) -> Path:
        if name not in self.summary["volumes"]:
            raise InputError(f"{self.model} gives {', '.join(self.summary['volumes'])}, and no {name!r}")
        return self.folder / f"{name}.nrrd"

    def volume(self, name: str) -> Volume:
        return read_volume(self.path(name))


class Results:
    def __init__(self, datastore: Datastore) -> None:
        self._datastore = datastore
        self._site = datastore.site
        self._code_version = version("petac")
        self._turn = Lock()  # one run already uses every core, and several would multiply the memory

    def run(
        self,
        case: Case,
        model: str,
        mask: Volume | None = None,
        *,
        use_submitted: bool = True,
        material: str | None = None,
        progress: Progress | None = None,
        wanted: tuple[str, str] | None = None,
    ) -> Result:
        """With no mask, the submitted label stands in for the model's own, if the case has one.

        `wanted` is the name and extension of an export that will follow, and is cheaper to make along with the rest.
        """
        chosen = find_model(model)
        if chosen.kind != case.kind:
            raise InputError(
                f"{model} takes a {KIND_NAMES[chosen.kind]}, and this case is a {KIND_NAMES[case.kind]}: "
                f"run {DEFAULT_MODELS[case.kind]}"
            )
        if mask is None and use_submitted and (label := self._datastore.labels.latest(case)):
            mask = label.read()
        store = _SteadyStore(self._site.root)
        weights = {name: store.card(name).version for name in chosen.weights}
        target = self._folder(case) / self._id(case, model, weights, _digest(mask), material)
        if not target.exists():
            self._datastore.fetch(case)  # a download must not hold up the runs that wait
            with self._turn:
                if not target.exists():  # it may have been made while this request waited
                    with self._site.making(target) as staged, self._datastore.reading(case) as source:
                        made = chosen.run(Order(case.id, source, staged, mask, material, store, progress))
                        facts = {"model": model, "result_id": target.name, "label_given": mask is not None}
                        _write(staged, made, {**facts, "weights": weights}, wanted)
        os.utime(target)
        self._prune(case)
        return self.find(case, target.name)

    def save_label(self, case: Case, model: str, tag: str) -> None:
        """Add the model's own label to the case's history under that tag, unless it is the latest there already."""
        result, labels = self.run(case, model, use_submitted=False), self._datastore.labels
        label, author, latest = result.volume("label"), result.summary["model_version"], labels.latest(case, tag)
        if not (latest and latest.author == author and np.array_equal(latest.read().values, label.values)):
            labels.save(case, label, author, tag)

    def find(self, case: Case, result_id: str) -> Result:
        folder = self._folder(case) / result_id
        if not is_key(result_id) or not (summary := read_json(folder / "summary.json")):
            raise NotFoundError("the case has no such result: run the model again")
        return Result(folder, summary)

    def all(self, case: Case) -> list[Result]:
        """The one that was asked for last comes first."""
        folders = sorted(self._folder(case).glob("[0-9a-f]*"), key=lambda folder: -folder.stat().st_mtime_ns)
        return [self.find(case, folder.name) for folder in folders]

    def current(self, case: Case, submitted: Volume | None) -> Result | None:
        """A result of weights that serve now: that of the submitted label, or else that of the model's own.

        One made with a label that nobody submitted, or with a chosen material, is only for whoever asked for it.
        """
        serving, results = serving_versions(self._site), self.all(case)
        for marked in (_digest(submitted), None):
            for result in results:
                if result.id == self._id(case, result.model, serving, marked, None):
                    return result
        return None

    def check_serving(self, result: Result) -> None:
        if not result.summary["weights"].items() <= serving_versions(self._site).items():
            raise ConflictError("this result is of a model that no longer serves: run the model again")

    def export(self, case: Case, result: Result, name: str, extension: str, compress: bool = True) -> Path:
        """NRRD is on the voxels that viewers show. NIfTI is on the grid that `petac mar` writes."""
        stored = result.path(name)
        if extension == ".nrrd" and compress:
            return stored
        target = result.folder / _export_name(name, extension)
        if not target.exists():
            with self._site.staging() as staged:
                if extension == ".nrrd":
                    values, header = nrrd.read(str(stored))
                    nrrd.write(str(staged / target.name), values, {**header, "encoding": "raw"})
                else:
                    scan = self._datastore.scan(case) if case.kind == "ct" else None
                    write_volume(_on_input_grid(result.volume(name), name, scan), staged / target.name)
                publish(staged / target.name, target)
        return target

    def _id(self, case: Case, model: str, serving: dict[str, str], marked: str | None, material: str | None) -> str:
        versions = [serving.get(name) for name in find_model(model).weights]
        return make_key(case.key, model, versions, marked, material, self._code_version)

    def _folder(self, case: Case) -> Path:
        return self._datastore.cache.use(case) / "results"

    def _prune(self, case: Case) -> None:
        """Each edit of a mask leaves a result behind. A viewer may still show it, so it goes only after a day."""
        for folder in older_than(DAY_S, self._folder(case)):
            with self._site.staging() as staged, suppress(FileNotFoundError):
                shutil.move(folder, staged)


class _SteadyStore(ModelStore):
    """Keeps to the weights that served when the run began, even if others are promoted meanwhile."""

    def __init__(self, site: Path) -> None:
        super().__init__(site)
        self._paths: dict[tuple[str, str | None], Path] = {}

    def path(self, task_name: str, name: str | None = None) -> Path:
        return self._paths.setdefault((task_name, name), super().path(task_name, name))


def _digest(label: Volume | None) -> str | None:
    return hashlib.sha256(np.asfortranarray(label.values, np.uint8).T.data).hexdigest() if label else None


def _export_name(name: str, extension: str) -> str:
    return f"{name}-export{extension}"


def _on_input_grid(volume: Volume, name: str, scan: CtScan | None) -> Volume:
    return scan.output_slices(volume.values, AIR_HU if name == "ct" else 0, name == "label") if scan else volume


def _write(folder: Path, made: Made, facts: dict[str, Any], wanted: tuple[str, str] | None) -> None:
    files = {f"{name}.nrrd": volume for name, volume in made.volumes.items()}
    if wanted and (name := wanted[0]) in made.volumes and wanted[1] != ".nrrd":
        files[_export_name(*wanted)] = _on_input_grid(made.volumes[name], name, made.scan)
    map_threads(lambda file: write_volume(files[file], folder / file), files)
    summary = {**made.summary, **facts, "volumes": list(made.volumes)}
    (folder / "summary.json").write_text(json.dumps(summary, default=float))
