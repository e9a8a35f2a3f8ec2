"""`project` and `fbp` for arrays, on the GPU if there is one."""

import numpy as np

from petac import devices
from petac.tomo.fbp import fbp as fbp_on_cpu
from petac.tomo.filters import Window
from petac.tomo.geometry import Beam, Grid
from petac.tomo.projector import project as project_on_cpu


def project(image: np.ndarray, grid: Grid, beam: Beam) -> np.ndarray:
    if not (device := devices.gpu()):
        return project_on_cpu(image, grid, beam)
    from petac.tomo import differentiable

    return differentiable.project(devices.to_tensor(image, device), grid, beam).cpu().numpy()


def fbp(sinogram: np.ndarray, grid: Grid, beam: Beam, window: Window = "ramp") -> np.ndarray:
    if not (device := devices.gpu()):
        return fbp_on_cpu(sinogram, grid, beam, window)
    from petac.tomo import differentiable

    return differentiable.fbp(devices.to_tensor(sinogram, device), grid, beam, window).cpu().numpy()
