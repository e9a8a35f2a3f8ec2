"""The models, trainers and strategies as MONAI Label's tasks, which is how viewers learn of them."""

from typing import Any

from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType
from monailabel.interfaces.tasks.strategy import Strategy
from monailabel.interfaces.tasks.train import TrainTask

from petac.errors import InputError
from petac.imaging.volume import Volume
from petac.jobs.output import Progress
from petac.learning.progress import read_progress, training_folder
from petac.server.case import LABELS, Case
from petac.server.datastore import Datastore
from petac.server.job import train
from petac.server.job_queue import JobQueue
from petac.server.models import MODELS
from petac.server.options import InferOptions, SampleOptions, TrainOptions
from petac.server.results import Results
from petac.server.selector import STRATEGIES, Selector


class Infer(InferTask):
    def __init__(self, name: str, datastore: Datastore, results: Results) -> None:
        model = MODELS[name]
        config = {"use_submitted_label": True}
        super().__init__(InferType.SEGMENTATION, list(LABELS[model.kind]), 3, model.description, config)
        self._name, self._datastore, self._results = name, datastore, results

    def info(self) -> dict[str, Any]:
        return {**super().info(), "case_kind": MODELS[self._name].kind}

    def is_valid(self) -> bool:
        """Missing weights are reported when the model is run. Hiding it would not say why."""
        return True

    def __call__(self, request: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        options = InferOptions.model_validate({key: value for key, value in request.items() if key != "image"})
        return self.run(self._datastore.case(request["image"]), options)

    def run(
        self, case: Case, options: InferOptions, mask: Volume | None = None, progress: Progress | None = None
    ) -> tuple[str, dict[str, Any]]:
        """The result's file, which stays the site's, and what the viewer is told about it."""
        if options.result != "label" and options.result_dtype == "uint8":
            raise InputError(f"the {options.result} result is not a label: as uint8 its values would be lost")
        source = "request" if mask else "model"
        if not mask and options.use_submitted_label and (label := self._datastore.labels.latest(case)):
            mask, source = label.read(), "submitted"
        wanted, material = (options.result, options.result_extension), options.material or None
        result = self._results.run(
            case, self._name, mask, use_submitted=False, material=material, progress=progress, wanted=wanted
        )
        path = self._results.export(case, result, *wanted, options.result_compress)
        return str(path), {**result.summary, "label_names": label_names(case), "label_source": source}


class Train(TrainTask):
    def __init__(self, name: str, datastore: Datastore, queue: JobQueue) -> None:
        super().__init__(f"Train {name} on this site's cases. The new model serves only if it is better")
        self._name, self._site, self._queue = name, datastore.site, queue

    def config(self) -> dict[str, Any]:
        return TrainOptions().model_dump(include={"minutes", "multi_gpu"})

    def stats(self) -> dict[str, Any]:
        """Slicer draws `epoch` out of `total_epochs`, so these are percent."""
        has_run = training_folder(self._site.root, self._name).exists()
        stats = read_progress(self._site.root, self._name) if has_run else {}
        for job in self._queue.unfinished():
            if job.request["model"] == self._name and stats.get("start_ts", 0) < job.asked_s:
                stats = {"state": "waiting", "fraction": 0.0, "start_ts": job.asked_s}
        return stats and {**stats, "epoch": int(100 * stats["fraction"]), "total_epochs": 100}

    def __call__(self, request: dict[str, Any], datastore: Datastore) -> dict[str, Any]:
        return train(datastore, **self.arguments(TrainOptions.model_validate(request)))

    def arguments(self, options: TrainOptions) -> dict[str, Any]:
        given = {"minutes": options.minutes, "steps": options.steps or None, "seed": options.seed}
        return {"model": self._name, "multi_gpu": options.multi_gpu, **given}


class NextSample(Strategy):
    def __init__(self, name: str, selector: Selector) -> None:
        super().__init__(STRATEGIES[name])
        self._name, self._selector = name, selector

    def info(self) -> dict[str, Any]:
        config = {"kind": ["any", "ct", "sinogram"], "show": ["original", "corrected"], "case": ""}
        return {**super().info(), "config": config}

    def __call__(self, request: dict[str, Any], datastore: Datastore) -> dict[str, Any]:
        options = SampleOptions.model_validate(request)
        if options.case:
            return {"id": datastore.case(options.case).id}
        case = self._selector.next(self._name, options.client_id or "", options.kind)
        return {"id": case.id} if case else {}


def label_names(case: Case) -> dict[str, int]:
    return {name: value for value, name in enumerate(LABELS[case.kind], 1)}
