from itertools import islice

import numpy as np
import pytest
import torch
from scipy import ndimage

from petac.errors import InputError
from petac.imaging.files import write_volume
from petac.imaging.volume import Volume
from petac.learning.rehearsal import is_rehearsal
from petac.learning.task import SiteCase
from petac.mumap.frame import BEAM, GRID, find_frame
from petac.mumap.loss import CLASS_MU_PER_CM
from petac.mumap.paper_network import _reconstructed
from petac.mumap.task import MumapTask, labelled
from petac.pet.write import write_sinogram
from petac.tomo.geometry import Grid
from petac.tomo.projector import project

TASK = MumapTask()


@pytest.fixture(scope="module")
def example(scan, case):
    return labelled(find_frame(scan), case.mu)


@pytest.fixture(scope="module")
def source(scan, tmp_path_factory):
    path = tmp_path_factory.mktemp("site") / "scan.hs"
    write_sinogram(scan, path)
    return path


@pytest.mark.parametrize("preset", ["default", "fbp-skips", "plain-skips", "no-skips", "nac-unet"])
def test_every_network_learns(example, preset):
    torch.manual_seed(0)
    thin = {name: array[..., 24:29] if array.ndim else array for name, array in example.items()}
    network = TASK.build(TASK.presets[preset].architecture)
    optimiser, losses = torch.optim.Adam(network.parameters(), 2e-4), []
    for _ in range(3):
        optimiser.zero_grad()
        losses.append(TASK.loss(network, [thin], np.random.default_rng(0)))
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < 0.99 * losses[0]
    assert all(weight.grad.abs().sum() > 0 for weight in network.parameters())


def test_the_paper_preset_has_the_paper_s_size():
    with torch.device("meta"):
        network = TASK.build(TASK.presets["paper"].architecture)
    assert [(block[0].out_channels, block[0].kernel_size[0]) for block in network.encoders] == [
        (64, 7),
        (128, 5),
        (256, 5),
        (512, 3),
    ]
    assert network.bottleneck[0].out_channels == 1024


def test_a_skip_carries_a_point_to_its_place():
    image = np.zeros((*GRID.shape, 1), np.float32)
    image[60:64, 20:24] = 1
    features = torch.from_numpy(project(image, GRID, BEAM)[::4, ::4].copy())[None, None]
    skip = _reconstructed(features, Grid((22, 26), (10.0, 10.0)))[0, 0, ..., 0]
    assert np.unravel_index(skip.argmax(), skip.shape) == (15, 5)


def test_the_same_seed_simulates_the_same_scan():
    first, second = (TASK.simulate(None, "test", np.random.default_rng(0)) for _ in range(2))
    for name, array in first.items():
        np.testing.assert_array_equal(array, second[name])
    tissue = first["mu"] > 0.05
    assert first["images"][1][tissue].mean() > 2 * first["images"][1][~tissue].mean()


def learnt(source, count=1, **truth):
    return list(islice(TASK.learn_from(SiteCase("someone", source, **truth), np.random.default_rng(0)), count))


def test_a_label_becomes_an_example(source, case, example):
    label = case.mu.with_values(np.digitize(case.mu.values, (0.048, 0.1134)).astype(np.uint8))
    made, moved, rescanned = learnt(source, 3, label=label)
    assert np.mean(np.digitize(made["mu"], (0.048, 0.1134)) == np.digitize(example["mu"], (0.048, 0.1134))) > 0.98
    true = example["mu"].astype("f4")
    flat = np.take(CLASS_MU_PER_CM, np.digitize(true, (0.048, 0.1134)))
    assert abs(made["mu"] - true).mean() < 0.7 * abs(flat - true).mean()
    # The map moves with the image.
    before, after = (
        np.array([ndimage.center_of_mass(values.astype("f4"))[:2] for values in (one["images"][1], one["mu"])])
        for one in (made, moved)
    )
    image_shift, map_shift = after - before
    assert np.linalg.norm(map_shift - image_shift) < 0.4 * np.linalg.norm(image_shift)
    assert [is_rehearsal(one) for one in (made, moved, rescanned)] == [False, False, True]
    assert 0.05 < np.mean(rescanned["mu"] > 0.1134) / np.mean(rescanned["mu"] > 0.048) < 0.35
    assert learnt(source) == []
    with pytest.raises(InputError, match="label does not match the PET"):
        learnt(source, label=label.with_values(np.roll(label.values, 12, 0)))
    with pytest.raises(InputError, match="% of it is bone"):
        learnt(source, label=label.with_values(np.where(label.values, 3 - label.values, 0)))


def test_a_paired_ct_is_registered_and_checked(source, case, example, tmp_path):
    turn = np.array([[0.996, -0.087, 0, 40], [0.087, 0.996, 0, -150], [0, 0, 1, 700], [0, 0, 0, 1]])
    write_volume(Volume(case.subject.hu.values, turn @ case.mu.affine), tmp_path / "ct.nii")
    (made,) = learnt(source, paired_ct=tmp_path / "ct.nii")
    assert made["mu"].shape[2] >= 45
    assert np.mean(made["mu"] > 0.1134) == pytest.approx(np.mean(example["mu"] > 0.1134), rel=0.1)
    assert abs(made["mu"].mean(2, "f4") - example["mu"].mean(2, "f4")).mean() < 0.0012

    block = np.pad(np.zeros((30, 30, 47), np.float32), ((20, 20), (20, 20), (0, 0)), constant_values=-1000)
    write_volume(Volume(block, case.mu.affine), tmp_path / "other.nii")
    with pytest.raises(InputError, match="paired CT"):
        learnt(source, paired_ct=tmp_path / "other.nii")
    label = case.mu.with_values(np.digitize(case.mu.values, (0.048, 0.1134)).astype(np.uint8))
    (both,), (alone,) = learnt(source, label=label, paired_ct=tmp_path / "other.nii"), learnt(source, label=label)
    assert np.array_equal(both["mu"], alone["mu"])
