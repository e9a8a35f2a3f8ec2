"""One site's server, without the HTTP."""

from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from petac.jobs.tasks import TRAINABLE
from petac.learning.progress import RUNNING_STATES
from petac.server.case import LABELS
from petac.server.datastore import Datastore
from petac.server.errors import SourceError
from petac.server.job import ACTIONS
from petac.server.job_queue import JobQueue
from petac.server.logins import Logins
from petac.server.models import MODELS
from petac.server.notes import Notes
from petac.server.progress import ProgressBoard
from petac.server.results import Results
from petac.server.selector import STRATEGIES, Selector, unscored
from petac.server.site import DAY_S, open_site
from petac.server.tasks import Infer, NextSample, Train


class Settings(BaseModel):
    """From `--conf NAME VALUE`."""

    hosts: str = ""
    """More names that other machines may call the server by, with commas between them."""
    max_upload_mb: int = Field(default=16 * 1024, gt=0)
    cache_gb: float = Field(default=50, gt=0)
    score_ahead: int = Field(default=24, ge=0)
    """How many cases are scored in the background each time that a new score is needed."""


class Service:
    def __init__(self, studies: str | Path, site: Path | None = None, settings: Settings | None = None) -> None:
        self.settings = settings or Settings()
        self.site = open_site(str(studies), site)
        self.datastore = Datastore(self.site)
        self.source = self.datastore.source
        self.results = Results(self.datastore)
        self.selector = Selector(self.datastore)
        self.logins = Logins(self.site)
        self.queues = {action: JobQueue(self.site, action) for action in ACTIONS}
        self.infers = {name: Infer(name, self.datastore, self.results) for name in MODELS}
        self.trainers = {name: Train(name, self.datastore, self.queues["train"]) for name in TRAINABLE}
        self.strategies = {name: NextSample(name, self.selector) for name in STRATEGIES}
        self.progress = ProgressBoard()
        self.just_opened: Notes[bool] = Notes(120)
        """By address, client and case: next samples on which no model has run yet."""
        self.shown: Notes[str] = Notes(7 * DAY_S)
        """By address and id: the key of the image that was last sent or received under that id."""
        self.identity: dict[str, Any] = {
            "name": "petac",
            "description": "PET attenuation maps from a CT with metal, or from the sinogram alone. For research only.",
            "version": version("petac"),
            "labels": [name for names in LABELS.values() for name in names],
        }

    def info(self) -> dict[str, Any]:
        stats = {name: trainer.stats() for name, trainer in self.trainers.items()}
        # Slicer shows only the first entry.
        order = sorted(stats, key=lambda n: (stats[n].get("state") not in RUNNING_STATES, -stats[n].get("start_ts", 0)))
        return {
            **self.identity,
            "models": {name: task.info() for name, task in self.infers.items()},
            "trainers": {name: task.info() for name, task in self.trainers.items()},
            "strategies": {name: task.info() for name, task in self.strategies.items()},
            "scoring": {"uncertainty": {"description": "How unsure the serving model is of each unlabelled case"}},
            "train_stats": {name: stats[name] for name in order},
            "datastore": self.datastore.status(),
        }

    def tidy(self) -> None:
        self.site.sweep()
        self.datastore.end_old_sessions()
        self.datastore.cache.trim(self.settings.cache_gb * 1e9)

    def score_ahead(self) -> None:
        """Start scoring in the background, if any case needs it."""
        with suppress(SourceError):
            if self.settings.score_ahead and unscored(self.datastore):
                self.queues["scoring"].submit({"most": self.settings.score_ahead})
