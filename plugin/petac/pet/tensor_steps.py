"""OSEM's steps on a GPU, where the image stays from the first update to the last."""

import numpy as np
import torch
from torch import Tensor

from petac import devices
from petac.pet.osem_steps import Lines, gaussian
from petac.pet.projector import Projector
from petac.pet.scatter import Scatter
from petac.pet.tensor_projector import TensorProjector, dense_product

_KEPT_SHARE = 1 / 16
"""Of the device's memory, for each of counts, sensitivity, attenuation, randoms and scatter."""


class TensorSteps:
    def __init__(self, projector: Projector, sigma_voxels: np.ndarray, device: torch.device) -> None:
        self._device, self._sinogram_shape = device, projector.sinogram_shape
        self._projector = TensorProjector(projector.layout, projector.grid, device)
        self._blurs = {
            axis: self.put(gaussian(np.eye(length), np.array([0, sigma])))
            for axis, (length, sigma) in enumerate(zip(projector.image_shape, sigma_voxels, strict=True))
            if sigma
        }

    def keep(self, values: np.ndarray | Scatter) -> np.ndarray | Scatter | Tensor:
        return self.put(values[:]) if values.nbytes < _KEPT_SHARE * devices.memory_bytes(self._device) else values

    def put(self, values: np.ndarray | Tensor) -> Tensor:
        return values if isinstance(values, Tensor) else devices.to_tensor(values, self._device)

    def get(self, values: Tensor) -> np.ndarray:
        return values.cpu().numpy()

    def forward(self, image: Tensor, views: slice) -> Tensor:
        return self._projector.forward(self._blur(image), views)

    def adjoint(self, values: Tensor, views: slice) -> Tensor:
        return self._blur(self._projector.adjoint(values.expand(self._sinogram_shape(views)), views))

    def compare(self, projected: Tensor, lines: Lines[Tensor], least: float) -> Tensor:
        expected = lines.weights * projected + lines.sensitivity * lines.scatter + lines.randoms
        return torch.where(expected > least, lines.weights / expected * lines.counts, 0)

    def update(self, image: Tensor, ratios: Tensor, seen: Tensor, floor: float) -> None:
        image.copy_(torch.where((image > 0) & (seen > 0), (image * (ratios / seen)).clamp(min=floor), image))

    def _blur(self, image: Tensor) -> Tensor:
        for axis, matrix in self._blurs.items():
            image = dense_product(image.movedim(axis, -1), matrix).movedim(-1, axis)
        return image
