from dataclasses import replace

import pytest

from petac.errors import InputError
from petac.jobs.train import Training, fill_cache


def test_a_wrong_anatomy_folder_does_not_claim_the_cache(tmp_path):
    training = Training("dli_mar", tmp_path / "cache", examples=1, held_out=0)
    with pytest.raises(InputError, match="holds no"):
        fill_cache(replace(training, anatomy=tmp_path, seed=1))
    origin = fill_cache(training)
    assert (origin["anatomy"], origin["seed"]) == (None, 0)
