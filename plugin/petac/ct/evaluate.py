"""Scoring the methods on simulated scans of patients who were left out of training."""

from collections.abc import Iterator, Sequence
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage, stats

from petac.ct.mar import correct_ct
from petac.ct.planes import grown
from petac.ct.simulate import SimulatedSlice, simulate_slice
from petac.imaging.hounsfield import CT_CEILING_HU
from petac.imaging.volume import Volume
from petac.learning.similarity import dice, ssim
from petac.learning.store import ModelStore

UNCORRECTED = "uncorrected"
SSIM_WINDOW_HU = (-1000, 1600)
FIGURES = ("rmse_hu", "psnr_db", "ssim", "metal_dice", "metal_mu_error_pct")
DEFINITIONS = {
    "mask": "tissue above -500 HU and what it encloses, more than 2 pixels from the true metal",
    "rmse_hu": f"both images clipped to -1024 to {CT_CEILING_HU} HU",
    "psnr_db": "against a peak of 4095 HU",
    "ssim": f"on {SSIM_WINDOW_HU[0]} to {SSIM_WINDOW_HU[1]} HU, with a Gaussian window of 1.5 pixels",
    "metal_mu_error_pct": "absolute error of the mu-map's sum within 3 pixels of the metal",
    "p_rmse": "paired t test of rmse_hu against the last method",
}

Row = dict[str, Any]


def image_figures(hu: np.ndarray, truth: np.ndarray, metal: np.ndarray) -> dict[str, float]:
    where = ndimage.binary_fill_holes(truth > -500) & (ndimage.distance_transform_edt(~metal) > 2)
    hu, truth = (np.clip(image, -1024, CT_CEILING_HU).astype(np.float32) for image in (hu, truth))
    rmse_hu = max(float(np.sqrt(np.mean((hu - truth)[where] ** 2))), 1e-3)
    low, high = SSIM_WINDOW_HU
    alike = ssim(hu.clip(low, high) - low, truth.clip(low, high) - low, high - low, radius=6)
    return {"rmse_hu": rmse_hu, "psnr_db": 20 * np.log10(4095 / rmse_hu), "ssim": float(alike[where].mean())}


def score_scans(
    anatomy: Path | None, methods: Sequence[str], scans: int, seed: int, store: ModelStore
) -> Iterator[Row]:
    """A method may name other weights, as in `dli:run/dli_mar.safetensors`. Those are given the served model's mask."""
    drawn = (simulate_slice(anatomy, "test", np.random.default_rng([seed, 3, number])) for number in count())
    for number, scan in enumerate(islice((scan for scan in drawn if scan.metal.any()), scans)):
        ct = Volume(scan.ct[..., None], np.diag([scan.pixel_mm, scan.pixel_mm, 3, 1]))
        case = {"scan": number, "site": scan.site, "material": scan.material}
        yield case | {"method": UNCORRECTED} | image_figures(scan.ct, scan.truth, scan.metal)
        for name in methods:
            method, _, model = name.partition(":")
            mask = correct_ct(ct, "li", store=store).metal.values if model else None
            result = correct_ct(ct, method, metal_mask=mask, kvp=scan.kvp, store=store, model=model or None)
            row = case | {"method": name} | image_figures(result.ct.values[..., 0], scan.truth, scan.metal)
            expected_hu = result.uncertainty.values[..., 0][(scan.truth > -500) & ~scan.metal]
            row["uncertainty_hu"] = float(np.sqrt(np.mean(expected_hu**2)))
            if not model:
                row |= _metal_figures(result.metal.values[..., 0] > 0, result.mu.values[..., 0], scan)
            yield row


def summarise(rows: Sequence[Row]) -> dict[str, Any]:
    methods = {
        name: [row for row in rows if row["method"] == name] for name in dict.fromkeys(r["method"] for r in rows)
    }
    reference = [row["rmse_hu"] for row in methods[rows[-1]["method"]]]
    summary: dict[str, Any] = {"definitions": DEFINITIONS}
    for name, own in methods.items():
        errors = [row["rmse_hu"] for row in own]
        figures: Row = {key: _mean_and_deviation([row[key] for row in own]) for key in FIGURES if key in own[0]}
        if errors != reference and len(own) > 2:
            figures["p_rmse"] = float(f"{stats.ttest_rel(errors, reference).pvalue:.2g}")
        if "uncertainty_hu" in own[0] and len(own) > 2:
            ranking = stats.spearmanr(errors, [row["uncertainty_hu"] for row in own]).statistic
            figures["uncertainty_spearman"] = round(float(ranking), 3)
        for factor in ("material", "site"):
            levels = sorted({row[factor] for row in own})
            groups = {level: [row["rmse_hu"] for row in own if row[factor] == level] for level in levels}
            figures[f"rmse_hu_by_{factor}"] = {level: _mean_and_deviation(group) for level, group in groups.items()}
        summary[name] = figures
    return summary


def _mean_and_deviation(values: list[float]) -> str:
    return f"{np.mean(values):.3g} +/- {np.std(values):.2g} (n = {len(values)})"


def _metal_figures(metal: np.ndarray, mu_per_cm: np.ndarray, scan: SimulatedSlice) -> dict[str, float]:
    near = grown(scan.metal | metal, 3)
    return {
        "metal_dice": dice(metal, scan.metal),
        "metal_mu_error_pct": float(100 * abs(mu_per_cm[near].sum() / scan.mu_per_cm[near].sum() - 1)),
    }
