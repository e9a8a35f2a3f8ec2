"""Small operations on one slice."""

import numpy as np
from scipy import ndimage

_EIGHT_NEIGHBOURS = np.ones((3, 3), bool)


def halved(image: np.ndarray) -> np.ndarray:
    """The mean of each two by two pixels."""
    rows = np.add(image[::2], image[1::2], dtype=np.float32)
    return (rows[:, ::2] + rows[:, 1::2]) / 4


def doubled(image: np.ndarray) -> np.ndarray:
    """Linear interpolation back to the grid that `halved` came from."""
    for _ in range(2):
        edged = np.concatenate([image[:1], image, image[-1:]]) / 4
        image = np.stack([0.75 * image + edged[:-2], 0.75 * image + edged[2:]], axis=1).reshape(-1, image.shape[1]).T
    return image


def grown(mask: np.ndarray, pixels: int = 1) -> np.ndarray:
    for _ in range(pixels):
        before, mask = mask, mask.copy()
        mask[1:] |= before[:-1]
        mask[:-1] |= before[1:]
        mask[:, 1:] |= before[:, :-1]
        mask[:, :-1] |= before[:, 1:]
    return mask


def pieces(mask: np.ndarray) -> tuple[np.ndarray, int]:
    return ndimage.label(mask, _EIGHT_NEIGHBOURS)


def pieces_touching(mask: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    labels, count = pieces(mask)
    touched = np.zeros(count + 1, bool)
    touched[labels[seeds & mask]] = True
    return touched[labels]


def padding(ct: np.ndarray) -> np.ndarray:
    """The corners outside a round field of view, if the scanner filled them with one value."""
    positions = np.linspace(-1, 1, len(ct), dtype=np.float32) ** 2
    radius_squared = positions[:, None] + positions
    corners = ct[radius_squared > 1.03]
    return (radius_squared > 0.99) & (ct == corners[0]) if np.ptp(corners) == 0 else np.zeros(ct.shape, bool)
