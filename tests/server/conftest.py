import copy

import pytest

from petac.server.service import Service, Settings
from tests.server.phantoms import Api, ct, saved


@pytest.fixture
def studies(tmp_path):
    """A folder with the CTs `one` and `two`."""
    for number, name in enumerate(("one", "two")):
        saved(ct(number), tmp_path / "studies" / f"{name}.nii.gz")
    return tmp_path / "studies"


@pytest.fixture
def service(studies, tmp_path):
    return Service(studies, tmp_path / "site", Settings(score_ahead=0, max_upload_mb=2, hosts="pet.example"))


@pytest.fixture
def api(service, tmp_path):
    return Api(service, tmp_path)


@pytest.fixture
def promote():
    """Make a slightly different dli_mar serve in that store, and return its version."""

    def promote(store):
        import torch

        from petac.jobs.tasks import load_task
        from petac.learning.weights import write_model

        served = store.load(load_task("dli_mar"))
        network, draft = copy.deepcopy(served.network), store.folder("dli_mar") / "draft.safetensors"
        with torch.no_grad():
            for parameter in network.parameters():
                parameter *= 1.02
        version = write_model(draft, network, served.card).version
        for path in (draft, draft.with_suffix(".json")):
            path.rename(path.with_stem(version))
        store.promote("dli_mar", version, over=served.version)
        return version

    return promote
