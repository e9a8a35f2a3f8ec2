import numpy as np
import pytest

from petac.mumap.predict import predict_mumap
from petac.mumap.scans import draw_case
from tests.mumap.scanning import discovery


@pytest.fixture(scope="session")
def setup():
    return discovery()


@pytest.fixture(scope="session")
def case(setup):
    return draw_case(setup, None, "test", np.random.default_rng(6), tracer="fdg")


@pytest.fixture(scope="session")
def scan(setup, case):
    return setup.scan(case.activity, case.mu.values, np.random.default_rng(0))


@pytest.fixture(scope="session")
def result(scan):
    return predict_mumap(scan)
