import numpy as np
import pytest

from petac.ct.mar import MarResult
from petac.imaging.files import write_volume
from petac.imaging.volume import Volume
from petac.jobs.scoring import ct_uncertainty, score_case
from petac.learning.store import ModelStore
from petac.resources import resource


def test_only_the_tissue_of_corrected_slices_counts():
    def volume(*values):
        return Volume(np.stack([values, np.full(4, 500)], -1)[None], np.eye(4))

    result = MarResult(volume(0, 40, -1000, 3000), volume(0, 0, 0, 1), volume(0, 0, 0, 0), volume(1, 7, 99, 99), "m")
    assert ct_uncertainty(result) == 0
    result.corrected_slices.append(0)
    assert ct_uncertainty(result) == pytest.approx(5)


def test_metal_and_heads_score_above_a_ct_with_nothing_to_correct(tmp_path):
    store, samples = ModelStore(), resource("sample-data")
    write_volume(
        Volume(np.pad(np.zeros((40, 40, 1), np.int16), [(12,), (12,), (0,)], constant_values=-1000), np.eye(4)),
        tmp_path / "water.nii",
    )
    cases = [("ct", tmp_path / "water.nii"), ("ct", samples / "spine.nii.gz"), ("sinogram", samples / "head.zip")]
    scores = [score_case(kind, path, store) for kind, path in cases]
    assert [score.uncertainty > 0 for score in scores] == [False, True, True]
    assert [score.version for score in scores] == [
        store.card(name).version for name in ("dli_mar", "dli_mar", "sino2mumap")
    ]
