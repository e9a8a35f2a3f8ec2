import numba
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from petac.tomo import differentiable, smear, tensor_kernels
from petac.tomo.fbp import fbp
from petac.tomo.geometry import FanBeam, Grid, ParallelBeam, centred
from petac.tomo.projector import backproject, project

GRIDS = {
    "even": Grid.square(64, 2.0),
    "odd": Grid.square(63, 2.0),
    "oblong": Grid((70, 48), (1.8, 2.6), (5.0, -3.0)),
}
BEAMS = {
    "parallel": ParallelBeam.even(96, 128, 1.6),
    "odd bins": ParallelBeam.even(96, 127, 1.6),
    "uneven and turned": ParallelBeam(
        tuple(np.arange(90) * np.pi / 90 - 0.08), tuple(150 * np.sin(centred(131, 0.011)))
    ),
    "fan": FanBeam(192, 140, 0.005, 300.0),
}
BLOB_MM, BLOB_WIDTH_MM = (21.0, -13.0), 7.0

every_geometry = pytest.mark.parametrize(
    ("grid", "beam"), [pytest.param(g, b, id=f"{i}-{j}") for i, g in GRIDS.items() for j, b in BEAMS.items()]
)
any_batch = pytest.mark.parametrize("planes", [1, 2, 19])


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def blob(grid):
    x, y = grid.positions_mm(0)[:, None] - BLOB_MM[0], grid.positions_mm(1) - BLOB_MM[1]
    return np.exp(-(x**2 + y**2) / (2 * BLOB_WIDTH_MM**2))


def blob_sinogram(beam):
    angles, offsets = beam.rays()
    distance = offsets - BLOB_MM[0] * np.cos(angles) - BLOB_MM[1] * np.sin(angles)
    return np.sqrt(2 * np.pi) * BLOB_WIDTH_MM * np.exp(-(distance**2) / (2 * BLOB_WIDTH_MM**2))


@every_geometry
@any_batch
def test_projection_of_an_off_centre_gaussian_is_the_analytic_one(grid, beam, planes):
    scale = np.arange(1, planes + 1)
    sinogram = project(blob(grid)[..., None] * scale, grid, beam) / scale
    assert abs(sinogram - blob_sinogram(beam)[..., None]).max() < 0.02 * blob_sinogram(beam).max()


@every_geometry
@any_batch
def test_fbp_restores_the_value_and_the_place(grid, beam, planes):
    scale = np.arange(1, planes + 1)
    image = fbp(blob_sinogram(beam)[..., None] * scale, grid, beam) / scale
    assert abs(image - blob(grid)[..., None]).max() < 0.025
    core = np.maximum(image[..., -1] - 0.1, 0)
    for axis in (0, 1):
        centre_mm = np.average(grid.positions_mm(axis), weights=core.sum(1 - axis))
        assert centre_mm == pytest.approx(BLOB_MM[axis], abs=0.02 * grid.pixel_mm[axis])


@every_geometry
def test_one_slice_gives_what_it_gives_in_a_stack(grid, beam):
    images, sinograms = noise(*grid.shape, 5), noise(*beam.shape, 5)
    np.testing.assert_allclose(project(images[..., 3], grid, beam), project(images, grid, beam)[..., 3], atol=1e-3)
    np.testing.assert_allclose(fbp(sinograms[..., 3], grid, beam), fbp(sinograms, grid, beam)[..., 3], atol=1e-5)


@settings(deadline=None, max_examples=40)
@given(
    shape=st.tuples(st.integers(1, 40), st.integers(1, 40)),
    pixel_mm=st.tuples(st.floats(0.5, 3), st.floats(0.5, 3)),
    views=st.integers(1, 24),
    bins=st.integers(1, 50),
    planes=st.integers(1, 18),
    fan=st.booleans(),
)
def test_backprojection_is_the_adjoint(shape, pixel_mm, views, bins, planes, fan):
    grid = Grid(shape, pixel_mm)
    beam = FanBeam(views, bins, 0.01, 200.0) if fan else ParallelBeam.even(views, bins, 1.3)
    image, sinogram = noise(*shape, planes), noise(views, bins, planes, seed=1)
    projected = project(image, grid, beam)
    tolerance = 1e-5 * np.linalg.norm(projected) * np.linalg.norm(sinogram)
    assert np.vdot(projected, sinogram) == pytest.approx(
        np.vdot(image, backproject(sinogram, grid, beam)), abs=tolerance
    )


@every_geometry
@pytest.mark.parametrize("reference", [project, backproject, fbp])
def test_tensors_match_arrays_and_gradients_match_differences(grid, beam, reference):
    operator = getattr(differentiable, reference.__name__)
    shape = (*(grid.shape if reference is project else beam.shape), 2, 3)
    values, direction = torch.tensor(noise(*shape), requires_grad=True), torch.tensor(noise(*shape, seed=1))
    result = operator(values, grid, beam)
    np.testing.assert_allclose(result.detach(), reference(noise(*shape), grid, beam), atol=1e-4)
    result.square().sum().backward()
    ahead, behind = (
        operator(values.detach() + sign * direction, grid, beam).double().square().sum() for sign in (1, -1)
    )
    assert (values.grad * direction).sum().item() == pytest.approx((ahead - behind).item() / 2, rel=2e-3)


@pytest.mark.parametrize("grid", GRIDS.values(), ids=GRIDS)
@pytest.mark.parametrize("planes", [3, 8], ids=["sampled", "by a matrix"])
def test_the_cuda_code_matches_the_cpu_kernels(grid, planes):
    parallel, fan = BEAMS["parallel"], BEAMS["fan"]
    for on_tensors, on_arrays, beam, shape in [
        (tensor_kernels.project, project, fan, grid.shape),
        (tensor_kernels.backproject, backproject, fan, fan.shape),
        (tensor_kernels.smear, smear.smear, parallel, parallel.shape),
        (tensor_kernels.smear_adjoint, smear.smear_adjoint, parallel, grid.shape),
    ]:
        values = noise(*shape, planes)
        np.testing.assert_allclose(
            on_tensors(torch.tensor(values), grid, beam), on_arrays(values, grid, beam), atol=1e-3
        )


def test_threads_do_not_change_the_result(monkeypatch):
    grid, beam = GRIDS["oblong"], BEAMS["fan"]
    results = []
    for threads in (1, 3):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
        sinogram = project(noise(*grid.shape, 68), grid, beam)  # a batch for each thread, and two that all share
        results.append(backproject(sinogram, grid, beam) + fbp(sinogram, grid, beam))
    np.testing.assert_allclose(*results, atol=1e-2)


def test_an_array_of_another_shape_is_refused():
    with pytest.raises(ValueError, match="planes of"):
        project(noise(64, 63), GRIDS["even"], BEAMS["fan"])
