"""How alike two masks or two images are."""

import numpy as np
from scipy import ndimage


def dice(first: np.ndarray, second: np.ndarray) -> float:
    """0 if both masks are empty."""
    return float(2 * (first & second).sum() / max(first.sum() + second.sum(), 1))


def ssim(a: np.ndarray, b: np.ndarray, dynamic_range: float, radius: int) -> np.ndarray:
    """At each pixel of each plane, in a Gaussian window with a sigma of 1.5 pixels that is cut off at `radius`."""
    mean_a, mean_b, power, cross = (
        ndimage.gaussian_filter(image, 1.5, radius=radius, axes=(0, 1)) for image in (a, b, a * a + b * b, a * b)
    )
    squares, product = mean_a**2 + mean_b**2, mean_a * mean_b
    small, large = (0.01 * dynamic_range) ** 2, (0.03 * dynamic_range) ** 2
    return (2 * product + small) / (squares + small) * (2 * (cross - product) + large) / (power - squares + large)
