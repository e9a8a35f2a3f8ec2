import numpy as np
import pytest

from petac.errors import InputError
from petac.imaging.files import write_volume
from petac.imaging.volume import Volume
from petac.mumap.cranium import prepare_head
from petac.mumap.fields import positions_mm, sample, smooth_noise
from petac.mumap.library import load_brain, load_head, patients
from petac.mumap.phantom import phantom_head
from petac.mumap.scans import SCANNER_SHARES, draw_case, draw_setup
from petac.mumap.subject import pose_subject


@pytest.fixture(scope="module")
def ct():
    return phantom_head(np.random.default_rng(0))


def cavity_ml(head):
    return (head.cavity.depth_mm.values > 0).sum() * head.hu.voxel_ml


def test_a_vault_that_is_cut_off_is_closed(ct):
    whole, cut = prepare_head(ct), prepare_head(ct.with_values(ct.values[..., :70]))
    assert cut.cut_mm < whole.cavity.top_mm - 25
    assert cut.cavity.top_mm == pytest.approx(whole.cavity.top_mm, abs=7)
    assert cavity_ml(cut) == pytest.approx(cavity_ml(whole), rel=0.04)

    subject = pose_subject(
        cut, Volume(np.zeros((80, 90, 90)), np.diag([3, 3, 3, 1])), np.random.default_rng(3), craniectomy=False
    )
    above = subject.head_mm[2] + cut.cavity.centre_mm[2] > cut.cut_mm + 10
    hu, depth_mm = subject.hu.values[above], subject.depth_mm[above]
    assert np.mean(hu[abs(depth_mm + 3) < 0.7] > 300) > 0.95
    assert hu[depth_mm > 5].max() < 100
    assert hu[depth_mm < -27].max() < -999


def test_a_craniectomy_takes_bone_from_one_side(ct, setup):
    head = prepare_head(ct)
    whole, opened = (
        pose_subject(head, setup.empty, np.random.default_rng(1), craniectomy=cut) for cut in (False, True)
    )
    assert 4 < opened.defect.sum() * setup.empty.voxel_ml < 90
    assert whole.hu.values[opened.defect].min() > 300 > np.median(opened.hu.values[opened.defect])
    assert abs(np.sign(opened.head_mm[0][opened.defect]).mean()) > 0.9


def test_bone_is_not_cold(case):
    hu, outside = case.subject.hu.values, case.subject.depth_mm < -2
    bone, muscle = (np.median(case.activity[outside & where]) for where in (hu > 500, abs(hu - 20) < 20))
    assert 0.45 < bone / muscle < 1.4
    assert np.percentile(case.activity[~outside], 90) > 3 * muscle


def test_adding_patients_moves_nobody(tmp_path):
    splits = []
    for count in (30, 60):
        for number in range(count):
            (tmp_path / f"{number}.nii.gz").touch()
        splits.append({split: set(patients(tmp_path, split)) for split in ("train", "test")})
    assert splits[0]["train"] < splits[1]["train"]
    assert splits[0]["test"] < splits[1]["test"]
    assert not splits[1]["train"] & splits[1]["test"]
    with pytest.raises(InputError, match="holds no"):
        patients(tmp_path / "missing", "train")


@pytest.mark.parametrize("scanner", SCANNER_SHARES)
def test_every_scanner_keeps_its_length(scanner):
    lengths_mm = {"Discovery MI4": 199, "mCT": 223, "mMR": 260, "Vision 600": 263}
    for seed in range(20):
        layout = draw_setup(np.random.default_rng(seed), scanner, tof=True).layout
        assert layout.scanner.rings * layout.scanner.ring_spacing_mm == pytest.approx(
            lengths_mm.get(scanner, 157), abs=4
        )
        assert layout.rebinned().ring_pairs.min() >= 1


def test_sampling_is_exact_for_a_linear_field():
    affine = np.array([[0, 2, 0, 5], [-3, 0, 0, 1], [0, 0, 4, -9], [0, 0, 0, 1.0]])
    volume = Volume(np.tensordot([1, 2, 3], positions_mm((6, 7, 8), affine), 1), affine)
    assert sample(volume, np.array([[8.3], [-4.1], [2.2]])) == pytest.approx(8.3 - 8.2 + 6.6, abs=1e-4)


def test_random_fields_have_unit_variance(setup):
    assert smooth_noise(setup.empty, 8, np.random.default_rng(0)).std() == pytest.approx(1, abs=0.05)


@pytest.mark.shared
def test_real_heads_get_a_brain_of_a_human_size(shared):
    for patient in range(4):
        rng = np.random.default_rng(patient)
        case = draw_case(draw_setup(rng, "mMR"), shared / "data/anatomy", "test", rng, tracer="fdg", patient=patient)
        brain = case.subject.depth_mm > 3
        assert 500 < brain.sum() * case.mu.voxel_ml < 1800
        assert np.median(case.mu.values[brain]) == pytest.approx(0.099, abs=0.002)
        assert not brain[..., 0].any()  # the vault is closed under the top plane


@pytest.mark.parametrize("load", [load_head, load_brain])
def test_a_damaged_anatomy_file_is_named(tmp_path, load):
    (path := tmp_path / "broken.nii.gz").write_text("no image")
    with pytest.raises(InputError, match=r"broken\.nii\.gz: the file is"):
        load(path)


@pytest.mark.parametrize(("load", "cause"), [(load_head, "no cranial cavity"), (load_brain, "no grey matter")])
def test_anatomy_with_no_brain_to_use_is_named(tmp_path, load, cause):
    head = phantom_head(np.random.default_rng(0))
    slab = head.values[..., 58:61] if load is load_head else np.zeros_like(head.values)
    write_volume(Volume(slab, head.affine), tmp_path / "odd.nii.gz")
    with pytest.raises(InputError, match=f"odd.*{cause}"):
        load(tmp_path / "odd.nii.gz")
