"""The pictures of a report: images in three planes, and profiles along a line."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import ndimage

from petac.imaging.orientation import to_lps
from petac.imaging.volume import Volume

_COLOURS = {
    "grey": ["#000000", "#ffffff"],
    "pet": ["#ffffff", "#000000"],
    "heat": ["#000000", "#5b1670", "#d4483f", "#fba40a", "#fcffa4"],
    "difference": ["#1c4f9c", "#7fb0dc", "#f7f7f7", "#ee9a76", "#b01c2e"],
    "labels": ["#000000", "#c98a6b", "#fdf6e3"],
}
_OUTLINE_RGB = (255, 40, 130)
_PIXELS_ACROSS = 440
# As radiologists read them: the LPS axes that run rightwards and downwards, and the marks at left, right and top.
_PLANES = {
    "Axial": (0, 1, "RLA"),
    "Coronal": (0, 2, "RLS"),
    "Sagittal": (1, 2, "APS"),
}


@dataclass(frozen=True)
class Layer:
    """A volume, less `minus` if given, shown from `window[0]` to `window[1]`, with `outline`'s edge drawn on it."""

    name: str
    volume: Volume
    window: tuple[float, float]
    unit: str = ""
    colours: str = "grey"
    minus: Volume | None = None
    outline: Volume | None = None

    def at(self, positions_mm: np.ndarray) -> np.ndarray:
        values = _sample(self.volume, positions_mm, order=0 if self.colours == "labels" else 1)
        return values - _sample(self.minus, positions_mm, order=1) if self.minus else values

    @property
    def stops(self) -> list[str]:
        return _COLOURS[self.colours]


@dataclass(frozen=True)
class View:
    name: str
    marks: str
    images: list[str]  # a base64 PNG for each layer


@dataclass(frozen=True)
class Planes:
    title: str
    layers: Sequence[Layer]
    centre_mm: np.ndarray
    width_mm: float
    views: list[View]


@dataclass(frozen=True)
class Profile:
    title: str
    layers: Sequence[Layer]
    centre_mm: np.ndarray
    distances_mm: np.ndarray
    curves: list[np.ndarray]


def planes(
    title: str, layers: Sequence[Layer], centre_mm: Sequence[float] | np.ndarray | None = None, width_mm: float = np.inf
) -> Planes:
    """Every layer in the three planes through a point, over at most `width_mm` of the first layer's grid."""
    grid = _lps_grid(layers[0].volume)
    centre = grid.centre_mm if centre_mm is None else np.array(centre_mm, float)
    sizes_mm = grid.spacing_mm * grid.values.shape
    width_mm = min(width_mm, sizes_mm[:2].max())
    lines = [_line(grid, axis, centre, width_mm) for axis in range(3)]
    views = []
    for name, (across, down, marks) in _PLANES.items():
        if grid.values.shape[down] > 1:
            rows = lines[down][::-1] if down == 2 else lines[down]  # the head is up
            positions_mm = centre + rows[:, None] + lines[across]
            views.append(View(name, marks, [_png(layer, positions_mm) for layer in layers]))
    return Planes(title, layers, centre, width_mm, views)


def profile(
    title: str, layers: Sequence[Layer], centre_mm: Sequence[float] | np.ndarray | None = None, width_mm: float = np.inf
) -> Profile:
    """Every layer from the patient's right to left through a point, within the first layer's window and unit."""
    grid = _lps_grid(layers[0].volume)
    centre = grid.centre_mm if centre_mm is None else np.array(centre_mm, float)
    offsets_mm = _line(grid, 0, centre, min(width_mm, grid.values.shape[0] * grid.spacing_mm[0]))
    distances_mm = offsets_mm @ grid.affine[:3, 0] / grid.spacing_mm[0]
    return Profile(title, layers, centre, distances_mm, [layer.at(centre + offsets_mm) for layer in layers])


def _lps_grid(volume: Volume) -> Volume:
    """Without the values, which may be computed only as they are read."""
    return to_lps(volume.with_values(np.broadcast_to(0, volume.values.shape)))


def _line(grid: Volume, axis: int, centre_mm: np.ndarray, width_mm: float) -> np.ndarray:
    """Offsets `[n, 3]` from the centre along one of the grid's axes, shifted to stay inside it."""
    spacing_mm = grid.spacing_mm[axis]
    size_mm = grid.values.shape[axis] * spacing_mm
    length_mm, centre_along_mm = min(width_mm, size_mm), (grid.index_of(centre_mm)[axis] + 0.5) * spacing_mm
    start_mm = np.clip(centre_along_mm - length_mm / 2, 0, size_mm - length_mm) - centre_along_mm
    count = max(round(_PIXELS_ACROSS * length_mm / width_mm), 1)
    return np.outer(start_mm + (np.arange(count) + 0.5) * length_mm / count, grid.affine[:3, axis] / spacing_mm)


def _sample(volume: Volume, positions_mm: np.ndarray, order: int) -> np.ndarray:
    """NaN outside the volume."""
    index, shape = np.ascontiguousarray(volume.index_of(positions_mm).reshape(-1, 3).T), np.array(volume.values.shape)
    first, last = np.clip([np.floor(index.min(axis=1)), np.ceil(index.max(axis=1))], 0, shape - 1).astype(int)
    box = volume.values[tuple(map(slice, first, last + 1))]  # a volume may compute only the part that is read
    values = ndimage.map_coordinates(box, index - first[:, None], np.float32, order, mode="nearest")
    inside = ((index > -0.501) & (index < shape[:, None] - 0.499)).all(axis=0)
    return np.where(inside, values, np.nan).reshape(positions_mm.shape[:-1])


def _png(layer: Layer, positions_mm: np.ndarray) -> str:
    low, high = layer.window
    level = (np.nan_to_num(layer.at(positions_mm), nan=0 if low == -high else low) - low) / (high - low or 1)
    stops = np.array([list(bytes.fromhex(colour[1:])) for colour in layer.stops])
    ramp = [np.interp(np.linspace(0, 1, 255), np.linspace(0, 1, len(stops)), channel) for channel in stops.T]
    indices = np.rint(np.clip(level, 0, 1) * 254).astype(np.uint8)
    if layer.outline:
        inside = _sample(layer.outline, positions_mm, order=0) > 0
        indices[ndimage.binary_dilation(inside) & ~inside] = 255
    image = Image.fromarray(indices)
    image.putpalette(np.vstack([np.transpose(ramp), _OUTLINE_RGB]).round().astype(np.uint8).tobytes())
    image.save(buffer := io.BytesIO(), "PNG", compress_level=3)
    return base64.b64encode(buffer.getvalue()).decode()
