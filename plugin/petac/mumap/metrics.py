"""How close a predicted map is to the true one: as labels, and through the PET that each gives."""

import numpy as np

from petac.learning.similarity import dice, ssim
from petac.mumap.loss import CLASS_EDGES_PER_CM

CLASSES = ("air", "soft_tissue", "bone")
_SUVR_RANGE = 5.0


def label_figures(labels: np.ndarray, true_mu_per_cm: np.ndarray) -> dict[str, float]:
    """Each class against the rest. The paper's "accuracy" of a class agrees with what is called `iou` here."""
    truth = np.digitize(true_mu_per_cm, CLASS_EDGES_PER_CM)
    figures: dict[str, float] = {}
    for value, name in enumerate(CLASSES):
        found, wanted = labels == value, truth == value
        hits = int((found & wanted).sum())
        figures |= {
            f"{name}_accuracy": float(np.mean(found == wanted)),
            f"{name}_precision": hits / max(found.sum(), 1),
            f"{name}_recall": hits / max(wanted.sum(), 1),
            f"{name}_dice": dice(found, wanted),
            f"{name}_iou": hits / max((found | wanted).sum(), 1),
        }
    return figures


def mu_error_pct(mu_per_cm: np.ndarray, true_mu_per_cm: np.ndarray) -> float:
    """The absolute error over the head in either map, against the true mu there."""
    head = np.maximum(mu_per_cm, true_mu_per_cm) > CLASS_EDGES_PER_CM[0]
    return float(100 * abs(mu_per_cm - true_mu_per_cm)[head].sum() / true_mu_per_cm[head].sum())


def regional_bias_pct(image: np.ndarray, reference: np.ndarray, brain: np.ndarray) -> np.ndarray:
    """Over the brain cut into thirds along each axis, leaving out the corners that hold under 1 % of it."""
    thirds = [np.digitize(along, np.quantile(along, [1 / 3, 2 / 3])) for along in np.nonzero(brain)]
    region = np.ravel_multi_index(thirds, (3, 3, 3))
    large = np.bincount(region) > 0.01 * len(region)
    return 100 * (np.bincount(region, image[brain])[large] / np.bincount(region, reference[brain])[large] - 1)


def suvr_figures(
    image: np.ndarray, reference: np.ndarray, cerebellum: np.ndarray, where: np.ndarray
) -> dict[str, float]:
    """MSE and SSIM of the two images, each divided by its own mean in the cerebellum, averaged over `where`.

    As in the paper, SSIM has a Gaussian window of 5 by 5 pixels and a dynamic range of 5.
    """
    a, b = (values / values[cerebellum].mean() for values in (image, reference))
    alike = ssim(a, b, _SUVR_RANGE, radius=2)
    return {"suvr_mse": float(np.mean((a - b)[where] ** 2)), "suvr_ssim": float(alike[where].mean())}
