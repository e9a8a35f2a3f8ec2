"""The class that `monailabel start_server` finds in the app's main.py."""

import gc
import logging
import shutil
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from tempfile import NamedTemporaryFile
from threading import Thread
from typing import Any

from monailabel.config import settings
from monailabel.interfaces.app import MONAILabelApp

from petac.server.api import create_api
from petac.server.datastore import Datastore
from petac.server.failures import explain, keep_patients_out_of_logs
from petac.server.job import infer_all, score
from petac.server.labels import ORIGINAL
from petac.server.models import find_model
from petac.server.options import BatchOptions
from petac.server.service import Service, Settings

logger = logging.getLogger(__name__)

SWITCH_INTERVAL_S = 0.001
TIDYING_INTERVAL_S = 60


class PetacApp(MONAILabelApp):
    def __init__(self, app_dir: str, studies: str, conf: dict[str, str]) -> None:
        # The stock ones start a process at each next sample, and keep patients' volumes in the home folder.
        settings.MONAI_LABEL_AUTO_UPDATE_SCORING = settings.MONAI_LABEL_SESSIONS = False
        keep_patients_out_of_logs()
        self.service = Service(studies, Path(conf["site"]) if "site" in conf else None, Settings.model_validate(conf))
        super().__init__(app_dir, studies, conf, **self.service.identity)

    def init_datastore(self) -> Datastore:
        return self.service.datastore

    def init_infers(self) -> dict[str, Any]:
        return self.service.infers

    def init_trainers(self) -> dict[str, Any]:
        return self.service.trainers

    def init_strategies(self) -> dict[str, Any]:
        return self.service.strategies

    def info(self) -> dict[str, Any]:
        return self.service.info()

    def infer(self, request: dict[str, Any], datastore: None = None) -> dict[str, Any]:
        """The stock method would take `image` for a path on the server. The file is the caller's to move or delete."""
        find_model(request["model"])
        kept, params = self.service.infers[request["model"]](request)
        with NamedTemporaryFile(suffix="".join(Path(kept).suffixes), delete=False) as file:
            shutil.copyfile(kept, file.name)
        return {"label": file.name, "tag": ORIGINAL, "file": file.name, "params": params}

    def batch_infer(self, request: dict[str, Any], datastore: None = None) -> dict[str, Any]:
        options = BatchOptions.model_validate({"images": "all", **request}).model_dump(exclude={"client_id"})
        return infer_all(self.service.datastore, request["model"], **options)

    def scoring(self, request: dict[str, Any], datastore: None = None) -> dict[str, Any]:
        return score(self.service.datastore, None)

    def next_sample(self, request: dict[str, Any]) -> dict[str, Any]:
        return self.service.strategies[request.get("strategy") or "random"](request, self.service.datastore)

    def on_init_complete(self) -> None:
        """Put our interface in place of the stock one, which trusts everyone. No request has been accepted yet."""
        from monailabel.app import app as stock

        stock.middleware_stack = create_api(self.service)
        _stay_responsive()
        Thread(target=self._keep_house, daemon=True).start()
        self.service.datastore.status(fresh=True)
        logger.info("Labels, results and trained models are kept in %s", self.service.site.root)

    def _keep_house(self) -> None:
        _attempt(self.service.score_ahead)
        while True:
            _attempt(self.service.tidy)
            time.sleep(TIDYING_INTERVAL_S)


def _attempt(chore: Callable[[], None]) -> None:
    try:
        chore()
    except Exception as error:
        explain(error)


def _stay_responsive() -> None:
    """Three things would hold the interpreter's lock, and so stall every request, while a model runs."""
    for module in ("petac.jobs.mar", "petac.jobs.mumap"):  # loading their libraries
        import_module(module)
    gc.freeze()  # searching all that has been imported for garbage
    sys.setswitchinterval(SWITCH_INTERVAL_S)  # a thread that computes: a request waits for it dozens of times
