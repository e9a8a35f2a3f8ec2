"""Each CUDA path against the CPU's: their difference and both times. On a GPU machine: python -m benchmarks.cuda

The GPU's first call builds its matrices, so it is timed apart. CPU times leave out Numba's compilation.
This is a folder with no __init__.py because a cuda.py would hide the package `cuda`, which torch imports.
"""

import os
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from petac.ct.mar import correct_ct
from petac.ct.simulate import simulate_phantom
from petac.devices import default_device
from petac.pet.layout import Layout
from petac.pet.osem import Osem
from petac.pet.projector import Projector, attenuation_factors
from petac.pet.scanner import find_scanner
from petac.pet.simulate import Protocol, simulate_scan
from petac.pet.sinogram import Sinogram
from petac.tomo import differentiable
from petac.tomo.geometry import Grid, ParallelBeam
from petac.tomo.threads import thread_count

TOLERANCE = 1e-3
"""For the root mean square difference, as a share of the CPU result's largest value."""
GRID = Grid.square(128, 4.0)
ST = Layout.of(find_scanner("Discovery ST"))
TOF = Layout.of(find_scanner("Discovery 690"), span=47, views=144, tof_mash=5)

Work = Callable[[], np.ndarray | torch.Tensor]
"""Runs on the device that PETAC_DEVICE names."""


def phantom(layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    """Activity and mu of an off-centre cylinder with a hot ball."""
    x, y, z = np.ix_(GRID.positions_mm(0), GRID.positions_mm(1), np.arange(layout.image_planes) * layout.image_plane_mm)
    cylinder = (np.hypot(x - 20, y + 10) + 0 * z < 110).astype(np.float32)
    return cylinder * (1 + 3 * ((x - 50) ** 2 + y**2 + (z - 50) ** 2 < 20**2)).astype(np.float32), 0.096 * cylinder


def planar(operator: Callable[..., torch.Tensor], size: int, planes: int, small: bool) -> Work:
    grid, beam = Grid.square(size, 1.0), ParallelBeam.even(4 if small else 3 * size // 2, 3 * size // 2, 1.0)
    values = torch.rand(*(grid.shape if operator in (differentiable.project, gradient) else beam.shape), planes)
    copies = {device: values.to(device) for device in (torch.device("cpu"), GPU)}
    return lambda: operator(copies[default_device()], grid, beam)


def gradient(image: torch.Tensor, grid: Grid, beam: ParallelBeam) -> torch.Tensor:
    """Through projection and FBP under autocast, as in training."""
    image = image.detach().requires_grad_()
    with torch.autocast(image.device.type, torch.bfloat16):
        loss = differentiable.fbp(differentiable.project(image, grid, beam), grid, beam).square().sum()
    return torch.autograd.grad(loss, image)[0]


def reconstruction(layout: Layout, small: bool) -> Work:
    layout = replace(layout, views=4) if small else layout
    activity, mu = phantom(layout)
    survival = attenuation_factors(mu, layout, GRID)
    sinogram = Sinogram.of(Projector(layout, GRID).forward(activity) * survival * layout.ring_pairs, layout)
    return lambda: Osem(sinogram, GRID, survival, subsets=21, psf_fwhm_mm=5).run(iterations=2)


def simulation(small: bool) -> Work:
    """With so many counts that the two draws of noise do not hide a difference."""
    inputs = *phantom(ST), replace(ST, views=4) if small else ST, GRID, Protocol(counts=1e17)
    return lambda: simulate_scan(*inputs, np.random.default_rng(0)).counts


def ct_simulation(small: bool) -> Work:
    return lambda: simulate_phantom("hip", np.random.default_rng(0), size=64 if small else 512).ct.values


def metal_correction(method: str, small: bool) -> Work:
    ct = simulate_phantom("hip", np.random.default_rng(0), size=320 if small else 512).ct
    return lambda: correct_ct(ct, method).ct.values


ITEMS: dict[str, Callable[[bool], Work]] = {
    "projection, 256 x 256 x 64": partial(planar, differentiable.project, 256, 64),
    "back-projection, 256 x 256 x 64": partial(planar, differentiable.backproject, 256, 64),
    "FBP, 256 x 256 x 64": partial(planar, differentiable.fbp, 256, 64),
    "projection, FBP and their gradient, 128 x 128 x 32": partial(planar, gradient, 128, 32),
    "3D OSEM, Discovery ST, 2 x 21": partial(reconstruction, ST),
    "time-of-flight OSEM, rebinned Discovery 690, 2 x 21": partial(reconstruction, TOF),
    "simulated scan, Discovery ST": simulation,
    "simulated CT, one slice": ct_simulation,
    "NMAR, one slice": partial(metal_correction, "nmar"),
    "DLI-MAR, one slice": partial(metal_correction, "dli"),
}
GPU = default_device()


def timed(work: Work, device: torch.device) -> tuple[np.ndarray, float]:
    os.environ["PETAC_DEVICE"] = str(device)
    torch.cuda.synchronize(GPU)
    start = time.perf_counter()
    result = work()
    torch.cuda.synchronize(GPU)
    seconds = time.perf_counter() - start
    return torch.as_tensor(result).cpu().numpy(), seconds


def compare(name: str, prepare: Callable[[bool], Work]) -> bool:
    cpu = torch.device("cpu")
    os.environ["PETAC_DEVICE"] = "cpu"
    timed(prepare(True), cpu)
    work = prepare(False)
    (reference, cpu_s), (_, first_s), (result, gpu_s) = (timed(work, device) for device in (cpu, GPU, GPU))
    difference = np.sqrt(np.mean(np.square(result - reference, dtype=float))) / abs(reference).max()
    print(f"| {name} | {difference:.1e} | {cpu_s:.3f} | {first_s:.3f} | {gpu_s:.4f} |", flush=True)
    return bool(difference < TOLERANCE)


def main() -> None:
    if GPU.type != "cuda":
        sys.exit("This benchmark needs a CUDA device.")
    print(f"{torch.cuda.get_device_name(GPU)}, torch {torch.__version__}, {thread_count()} CPU threads\n")
    print("| Work | Difference | CPU, s | GPU, first call, s | GPU, s |\n|---|---|---|---|---|")
    failed = []
    for name, prepare in ITEMS.items():
        try:
            agrees = compare(name, prepare)
        except Exception:
            traceback.print_exc()
            agrees = False
        failed += [] if agrees else [name]
    print(f"\nPeak GPU memory: {torch.cuda.max_memory_allocated(GPU) / 1e9:.1f} GB")
    sys.exit(f"Failed: {'; '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
