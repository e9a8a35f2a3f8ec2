"""The GPU's code, run on CPU tensors against the CPU's own kernels."""

import os
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import torch

from petac import devices
from petac.ct.mar import correct_ct
from petac.ct.simulate import simulate_phantom
from petac.errors import InputError
from petac.learning.learner import Learner
from petac.learning.processes import Processes
from petac.learning.schedule import Recipe
from petac.pet.layout import Layout
from petac.pet.osem import Osem
from petac.pet.projector import Projector, attenuation_factors
from petac.pet.scatter import single_scatter
from petac.pet.simulate import Protocol, simulate_scan
from petac.tomo import differentiable
from petac.tomo.geometry import Grid
from tests.learning.toy import ToyTask, draw
from tests.pet.phantoms import FULL, GRID, REBINNED, SCANNER, TOF, cylinder, noisy, scan, scanner_bead

LAYOUTS = {
    "span 1": FULL,
    "span 3 with time of flight": Layout.of(SCANNER, span=3, tof_mash=3),
    "rebinned": REBINNED,
    "time of flight": TOF,
    "one ring": Layout.of(replace(SCANNER, rings=1)),
}


@pytest.fixture(params=[2 << 30, 1 << 23], ids=["large card", "small card"])
def on_tensors(request, monkeypatch):
    """It fails, as a GPU would, on a tensor made without a device or mixed with an array, and runs under autocast."""
    monkeypatch.setenv("PETAC_DEVICE", "cpu")

    @contextmanager
    def context():
        with monkeypatch.context() as patch, torch.device("meta"), torch.autocast("cpu"):
            patch.setattr(devices, "gpu", lambda: torch.device("cpu"))
            patch.setattr(torch.Tensor, "__array__", None)
            patch.setattr(torch.Tensor, "__array_wrap__", None)
            patch.setattr(devices, "memory_bytes", lambda _: request.param)
            patch.setattr(differentiable, "_KERNELS_FOR_CPU_TENSORS", False)
            yield

    return context


def assert_same(result, reference, share=1e-4):
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, reference, atol=share * abs(reference).max())


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("views", [slice(1, None, 9), slice(0, 1)], ids=["a subset", "one view"])
def test_projection_and_its_adjoint_match(layout, views, on_tensors):
    projector, rng = Projector(layout, Grid((37, 42), (7, 5), (-20, 9))), np.random.default_rng(0)
    image = rng.standard_normal(projector.image_shape)[::-1]
    values = rng.standard_normal(projector.sinogram_shape(views), np.float32)
    with on_tensors():
        forward, adjoint = projector.forward(image, views), projector.adjoint(values, views)
    assert_same(forward, projector.forward(image, views))
    assert_same(adjoint, projector.adjoint(values, views))


@pytest.mark.parametrize("layout", [Layout.of(SCANNER, 5, views=16), replace(TOF, views=16)], ids=["3D", "TOF"])
def test_osem_matches_with_every_correction(layout, on_tensors):
    mu = 0.096 * cylinder(layout)
    sinogram = noisy(scan(cylinder(layout) + 5 * scanner_bead((30, 10, -5), layout), mu, layout))
    gaps = np.random.default_rng(0).random((*layout.shape[:2], 1, 1)) > 0.1
    randoms = np.full((1, 1, 1, layout.planes), 0.5, np.float32)
    sinogram = replace(sinogram, sensitivity=sinogram.sensitivity * gaps, randoms=randoms)
    survival, scatter = attenuation_factors(mu, layout, GRID), single_scatter(cylinder(layout), mu, layout, GRID)
    with on_tensors():
        image = Osem(sinogram, GRID, survival, subsets=3, psf_fwhm_mm=8).run(2, scatter)
    assert_same(image, Osem(sinogram, GRID, survival, subsets=3, psf_fwhm_mm=8).run(2, scatter))


def test_a_simulated_scan_matches(on_tensors):
    layout = Layout.of(SCANNER, 5, views=16)
    inputs = cylinder(layout), 0.096 * cylinder(layout), layout, GRID, Protocol(counts=1e15)
    with on_tensors():
        sinogram = simulate_scan(*inputs, np.random.default_rng(0))
    assert_same(sinogram.counts, simulate_scan(*inputs, np.random.default_rng(0)).counts)


def test_a_simulated_ct_matches(on_tensors):
    with on_tensors():
        scan = simulate_phantom("hip", np.random.default_rng(0), size=96)
    reference = simulate_phantom("hip", np.random.default_rng(0), size=96)
    np.testing.assert_allclose(scan.ct.values, reference.ct.values, atol=1)
    assert np.abs(scan.ct.values - scan.truth.values)[scan.metal.values == 0].max() > 200


@pytest.mark.parametrize("method", ["nmar", "dlp", "dli"])
def test_a_corrected_ct_matches(method, on_tensors):
    ct = simulate_phantom("hip", np.random.default_rng(0), size=96).ct
    ct = replace(ct, affine=np.diag([1.0, 1.0, 3.0, 1.0]))
    reference = correct_ct(ct, method)
    with on_tensors():
        result = correct_ct(ct, method)
    assert result.corrected_slices == [0]
    assert np.count_nonzero(result.metal.values != reference.metal.values) <= 1
    assert np.abs(result.ct.values - reference.ct.values).mean() < 1  # in HU, from bfloat16's rounding


def test_a_batch_too_large_for_the_card_is_taken_in_pieces_with_the_same_gradient(monkeypatch):
    class Uncropped(ToyTask):
        def loss(self, network, examples, rng):
            sizes.append(len(examples))
            with torch.autocast("cpu", enabled=False):
                return super().loss(network, examples, np.random.default_rng(0))

    def step():
        torch.manual_seed(0)
        network, preset = Uncropped().build({"width": 4}), replace(ToyTask.presets["default"], batch_size=5)
        learner = Learner(Uncropped(), network, draw, Recipe(preset), Processes())
        sizes.clear()
        return learner.step(0, 0.0), [weight.grad for weight in network.parameters()]

    sizes = []
    monkeypatch.setenv("PETAC_DEVICE", "cpu")
    whole = step()
    assert sizes == [5]
    monkeypatch.setattr(devices, "gpu", lambda: torch.device("cpu"))
    monkeypatch.setattr(devices, "memory_bytes", lambda _: 20_000)  # an eighth holds two examples of about 1 kB
    torch.testing.assert_close(step(), whole, rtol=1e-5, atol=1e-6)
    assert sizes == [2, 2, 1]


def test_the_gpu_is_chosen_unless_another_device_is_named(monkeypatch):
    monkeypatch.setattr(devices, "_has_driver", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    for name, device in [("", torch.device("cuda:0")), ("cuda:1", torch.device("cuda:1")), ("cpu", None)]:
        monkeypatch.setenv("PETAC_DEVICE", name)
        assert devices.gpu() == device
    monkeypatch.setenv("PETAC_DEVICE", "cuda:2")
    with pytest.raises(InputError, match="no device 'cuda:2'"):
        Projector(REBINNED, GRID).forward(cylinder())


def test_reconstruction_on_the_cpu_does_not_import_torch():
    script = """
import sys
from petac import devices
from petac.pet.reconstruct import reconstruct
from tests.pet.phantoms import GRID, cylinder, scan
devices._has_driver = lambda: False
reconstruct(scan(cylinder()), GRID, None)
print("torch" in sys.modules)
"""
    environment = os.environ | {"PETAC_DEVICE": ""}
    assert subprocess.check_output([sys.executable, "-c", script], text=True, env=environment).strip() == "False"
