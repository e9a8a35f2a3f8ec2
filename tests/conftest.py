from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "petac", derandomize=True, max_examples=25, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("petac")


@pytest.fixture(scope="session")
def shared():
    """The folder of public data beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.fail(f"This test needs the public data in {folder}")
    return folder
