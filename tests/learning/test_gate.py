import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from petac.learning.gate import Change, decide, typical
from petac.learning.split import split_patients


@pytest.mark.parametrize(
    ("after", "simulated", "passed", "reason"),
    [
        ([0.8, 0.9], 1.02, True, "It is better"),
        ([1.0, 0.995], 1.0, False, "not better"),
        ([0.2, 1.2], 1.0, False, "worse on a held-out patient"),
        ([0.5, 0.5], 1.04, False, "lost old skills"),
        ([0.5, math.inf], 1.0, False, "not finite"),
        ([0.5, 0.5], math.nan, False, "not finite"),
    ],
)
def test_the_verdict_and_its_reason(after, simulated, passed, reason):
    verdict = decide([Change(1.0, error) for error in after], {"simulated": Change(1.0, simulated)}, {})
    assert verdict.passed == passed
    assert reason in verdict.reason


@pytest.mark.parametrize(("dice_lacking", "passed"), [(0.05, True), (0.108, True), (0.112, False), (math.nan, False)])
def test_a_better_image_does_not_make_up_for_worse_masks(dice_lacking, passed):
    masks = {"fitted": Change(0.2, 0.1), "labelled": Change(0.1, dice_lacking)}
    assert decide([Change(1.0, 0.5)], {"simulated": Change(1.0, 0.9)}, masks).passed == passed


def test_the_fixed_scans_do_not_make_up_for_a_loss_on_real_anatomy():
    verdict = decide([Change(1.0, 0.5)], {"simulated": Change(1.0, 0.8), "rescanned": Change(1.0, 1.04)}, {})
    assert not verdict.passed
    assert "on the rescanned scans went from 1 to 1.04" in verdict.reason


@pytest.mark.parametrize(
    ("after", "expected"), [([1.5, 1.0, 1.01], 1.01), ([1.0, 1.05], 1.05), ([1.0, 1.0, math.inf], math.inf)]
)
def test_the_typical_rescan_passes_over_one_outlier_but_not_a_failure(after, expected):
    assert typical([Change(1.0, error) for error in after]).after == expected


@given(st.lists(st.lists(st.text(max_size=3), max_size=8), max_size=5))
def test_no_patient_ever_changes_side(tmp_path_factory, rounds):
    record, seen = tmp_path_factory.mktemp("split") / "split.json", {}
    for patients in rounds:
        for patient, side in split_patients(record, patients, {}).items():
            assert seen.setdefault(patient, side) == side


@pytest.mark.parametrize(("patients", "held_out"), [(1, 0), (2, 1), (5, 1), (6, 2), (10, 3), (100, 25)])
def test_a_quarter_is_held_out_whatever_the_order(tmp_path, patients, held_out):
    names = [f"Doe^{number}" for number in range(patients)]
    sides = split_patients(tmp_path / "a.json", names, {})
    assert list(sides.values()).count("test") == held_out
    assert sides == split_patients(tmp_path / "b.json", names[::-1], {})
    assert "Doe" not in (tmp_path / "a.json").read_text()


@given(st.lists(st.dictionaries(st.sampled_from("123456"), st.sampled_from("abcde")), max_size=6))
def test_a_case_that_was_trained_on_is_never_held_out_whoever_its_patient_becomes(tmp_path_factory, rounds):
    record, trained = tmp_path_factory.mktemp("split") / "split.json", set()
    for cases in rounds:
        sides = split_patients(record, cases.values(), cases)
        assert not any(sides[cases[case]] == "test" for case in trained & cases.keys())
        trained |= {case for case, patient in cases.items() if sides[patient] == "train"}
