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
