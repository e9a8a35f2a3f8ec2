import pytest

from petac.jobs import tasks, train
from tests.learning import toy


@pytest.fixture(autouse=True)
def toy_task(monkeypatch):
    monkeypatch.setitem(tasks.TRAINABLE, "toy", toy.ENTRY)
    monkeypatch.setenv("PETAC_DEVICE", "cpu")
    return toy.ToyTask()


@pytest.fixture(scope="session")
def toy_weights(tmp_path_factory):
    """A folder with the weights that the toy task would ship."""
    folder = tmp_path_factory.mktemp("weights")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(tasks.TRAINABLE, "toy", toy.ENTRY)
        patch.setenv("PETAC_DEVICE", "cpu")
        train.train(train.Training("toy", folder / "cache", examples=16, steps=100), folder)
    return folder


@pytest.fixture
def site(tmp_path, toy_weights, monkeypatch):
    monkeypatch.setenv("PETAC_WEIGHTS", str(toy_weights))
    (tmp_path / "site" / "models").mkdir(parents=True)
    return tmp_path / "site"
