"""Prints, as JSON, the version of ASTRA or RTK and its CPU seconds a slice to project and to reconstruct.

It runs in the peers' own environment, so it imports nothing of petac: peers.py astra|rtk SIZE VIEWS BINS BIN_MM
"""

import json
import sys
import time
from collections.abc import Callable
from importlib.metadata import version

import numpy as np

Operator = Callable[[np.ndarray], np.ndarray]
_RTK_SLICES = 4  # its projectors are for volumes, and interpolate between slices


def astra_operators(size: int, views: int, bins: int, bin_mm: float) -> tuple[Operator, Operator]:
    import astra

    rays = astra.create_proj_geom("parallel", bin_mm, bins, np.arange(views) * np.pi / views)
    projector = astra.create_projector("linear", rays, astra.create_vol_geom(size, size))
    return (
        lambda image: astra.create_sino(image[:, 0], projector)[1],
        lambda sinogram: astra.create_reconstruction("FBP", projector, sinogram)[1][:, None],
    )


def rtk_operators(size: int, views: int, bins: int, bin_mm: float) -> tuple[Operator, Operator]:
    import itk
    from itk import RTK as rtk

    geometry, kind = rtk.ThreeDCircularProjectionGeometry.New(), itk.Image[itk.F, 3]
    for view in range(views):
        geometry.AddProjection(1000.0, 0.0, view * 180 / views)  # no distance to the detector means parallel

    def centred(values: np.ndarray, step_mm: float) -> "itk.Image":
        image, spacing_mm = itk.image_from_array(values.astype(np.float32)), np.array([step_mm, 1, 1], float)
        image.SetSpacing(spacing_mm)
        image.SetOrigin(-(np.array(values.shape[::-1]) - 1) / 2 * spacing_mm)
        return image

    def apply(step: "itk.ProcessObject", blank: "itk.Image", source: "itk.Image") -> np.ndarray:
        step.SetInput(0, blank)
        step.SetInput(1, source)
        step.SetGeometry(geometry)
        step.Update()
        return itk.array_from_image(step.GetOutput())

    forward, inverse = rtk.JosephForwardProjectionImageFilter[kind, kind], rtk.FDKConeBeamReconstructionFilter[kind]
    return (
        lambda image: apply(forward.New(), centred(np.zeros((views, _RTK_SLICES, bins)), bin_mm), centred(image, 1)),
        lambda rays: apply(inverse.New(), centred(np.zeros((size, _RTK_SLICES, size)), 1), centred(rays, bin_mm)),
    )


def main(peer: str, size: int, views: int, bins: int, bin_mm: float) -> None:
    operators, package, slices = {
        "astra": (astra_operators, "astra-toolbox", 1),
        "rtk": (rtk_operators, "itk-rtk", _RTK_SLICES),
    }[peer]
    across = np.arange(size) - (size - 1) / 2
    disc = np.repeat((np.hypot(across[:, None], across) < size / 3)[:, None], slices, axis=1).astype(np.float32)
    values, seconds = disc, []
    for operator in operators(size, views, bins, bin_mm):
        start = time.process_time()
        values = operator(values)
        seconds.append((time.process_time() - start) / slices)
    if not (error := abs(values - disc)[:, slices // 2].mean()) < 0.05:
        raise SystemExit(f"{peer} did not give the disc back (mean error {error:.2f}), so its time means nothing")
    print(json.dumps([version(package), *seconds]))


if __name__ == "__main__":
    main(sys.argv[1], *map(json.loads, sys.argv[2:]))
