import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from petac.imaging.volume import Volume
from petac.learning.selection import Score, features_of, rank, read_score, write_score


def score(uncertainty, features=(0.0, 1.0), task="ct"):
    return Score(task, "v1", uncertainty, list(features))


def test_the_most_uncertain_case_comes_first():
    assert rank({"a": score(1), "b": score(3), "c": score(0), "d": score(2)}, []) == ["b", "d", "a", "c"]


def test_a_copy_of_a_taken_case_gives_way():
    candidates = {"copy": score(3), "new": score(2.9, (1, 0)), "easy": score(1, (1, 0))}
    assert rank(candidates, [score(5)]) == ["new", "copy", "easy"]


def test_neither_kind_wins_by_its_units_and_a_case_with_nothing_to_teach_is_last():
    candidates = {"ct high": score(90), "ct low": score(50), "pet high": score(0.2, task="pet")}
    candidates |= {"pet low": score(0.1, task="pet"), "a clean one": score(0, task="other")}
    assert rank(candidates, []) == ["ct high", "pet high", "ct low", "pet low", "a clean one"]


@given(arrays.array_shapes(min_dims=3, max_dims=3, max_side=20), st.integers(0, 9))
def test_features_have_one_length_and_ignore_the_scale(shape, seed):
    values = np.random.default_rng(seed).normal(size=shape)
    features = features_of(Volume(values, np.eye(4)))
    assert len(features) == 64
    assert features_of(Volume(100 * values - 7, np.eye(4))) == pytest.approx(features, abs=2e-4)


def test_a_score_is_kept_and_a_damaged_one_forgotten(tmp_path):
    assert read_score(tmp_path) is None
    write_score(tmp_path, score(2.5))
    assert read_score(tmp_path) == score(2.5)
    (tmp_path / "score.json").write_text("{")
    assert read_score(tmp_path) is None


def test_no_version_wins_by_its_scale():
    earlier = {name: Score("ct", "v0", value, [0.0, 1.0]) for name, value in {"b": 90, "d": 50}.items()}
    assert rank({**earlier, "a": score(2), "c": score(1)}, []) == ["a", "b", "c", "d"]
