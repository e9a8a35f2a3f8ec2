"""A profile's curves and axes in the coordinates of an SVG drawing."""

from dataclasses import dataclass

import numpy as np

from petac.report.pictures import Profile

WIDTH, HEIGHT = 900, 220


@dataclass(frozen=True)
class Chart:
    lines: list[str]  # the points of a polyline for each layer
    x_ticks: list[tuple[float, float]]  # where, and the value there
    y_ticks: list[tuple[float, float]]


def chart(profile: Profile) -> Chart:
    x_range = (profile.distances_mm[0], profile.distances_mm[-1])
    low, high = profile.layers[0].window
    y_range = (low, high if high > low else low + 1)
    xs = np.interp(profile.distances_mm, x_range, (0, WIDTH))
    lines = []
    for curve in profile.curves:
        ys = np.interp(curve, y_range, (HEIGHT, 0))
        lines.append(" ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True) if np.isfinite(y)))
    return Chart(lines, _ticks(x_range, (0, WIDTH), 10), _ticks(y_range, (HEIGHT, 0), 6))


def _ticks(limits: tuple[float, float], ends: tuple[int, int], most: int) -> list[tuple[float, float]]:
    rough = (limits[1] - limits[0]) / most
    step = min(step for step in 10 ** np.floor(np.log10(rough)) * np.array([1, 2, 5, 10]) if step >= rough)
    values = step * np.arange(np.ceil(limits[0] / step), np.floor(limits[1] / step) + 1) + 0.0
    return [(round(float(np.interp(value, limits, ends)), 1), float(value)) for value in values]
