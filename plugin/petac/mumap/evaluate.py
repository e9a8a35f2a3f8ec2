"""Models compared on simulated scans of patients that none of them was trained on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import stats

from petac.errors import InputError
from petac.imaging.resample import resample, resample_labels
from petac.imaging.volume import Volume
from petac.mumap.fields import ellipsoid
from petac.mumap.loss import CLASS_EDGES_PER_CM
from petac.mumap.metrics import label_figures, mu_error_pct, regional_bias_pct, suvr_figures
from petac.mumap.networks import BONE
from petac.mumap.predict import MumapResult, predict_mumap
from petac.mumap.scans import Case, Setup, draw_case, draw_setup
from petac.pet.reconstruct import Settings, reconstruct
from petac.pet.sinogram import Sinogram
from petac.tomo.geometry import Grid

HYPOMETABOLISM = (0.0, 0.1, 0.2, 0.4, 0.6, 0.8)
_LOBES = {"temporal": ((48, -5, -22), (26, 48, 26)), "parietal": ((0, 45, 25), (70, 38, 34))}
_SETTINGS = Settings(iterations=2, subsets=16, filter_fwhm_mm=4.0)
_SEED = 20_240  # apart from the training cache's seeds

Row = dict[str, float | int | str]


@dataclass(frozen=True)
class Cohort:
    """Scans of the test split's heads in turn, or of procedural heads if there is no anatomy."""

    anatomy: Path | None
    scans: int
    seed: int = 0
    scanner: str | None = None
    tracer: str | None = "fdg"
    craniectomy: bool = False
    tof: bool = False

    def draw(self, number: int) -> tuple[Setup, Case, np.random.Generator]:
        rng = np.random.default_rng([_SEED, self.seed, number])
        setup = draw_setup(rng, self.scanner, tof=self.tof)
        case = draw_case(
            setup, self.anatomy, "test", rng, craniectomy=self.craniectomy, tracer=self.tracer, patient=number
        )
        return setup, case, rng


def score_scans(cohort: Cohort, models: Sequence[str], *, pet: bool = True) -> Iterator[Row]:
    """A row for each scan and model. A scan that is refused gets a row with the reason."""
    for number in range(cohort.scans):
        setup, case, rng = cohort.draw(number)
        sinogram = setup.scan(case.activity, case.mu.values, rng)
        judge = _PetJudge(sinogram.without_tof(), setup, case) if pet else None
        for model in models:
            row: Row = {"scan": number, "model": model, "scanner": setup.layout.scanner.name}
            try:
                result = predict_mumap(sinogram, model=model)
            except InputError as error:
                yield row | {"refused": str(error)}
                continue
            yield row | _map_figures(result, case) | (judge.figures(result) if judge else {})


def score_hypometabolism(cohort: Cohort, model: str) -> Iterator[Row]:
    """The same head and noise seed, with a temporal or both parietal lobes dimmed by each share in turn."""
    for number in range(cohort.scans):
        setup, case, _ = cohort.draw(number)
        name, (centre_mm, radii_mm) = list(_LOBES.items())[number % len(_LOBES)]
        lobe = ellipsoid(case.subject.head_mm, centre_mm, radii_mm, 8) * (case.subject.depth_mm > 0)
        row: Row = {"scan": number, "model": model, "lobe": name}
        for share in HYPOMETABOLISM:
            sinogram = setup.scan(case.activity * (1 - share * lobe), case.mu.values, np.random.default_rng(number))
            row[f"bone_dice_at_{share:.0%}"] = _map_figures(predict_mumap(sinogram, model=model), case)["bone_dice"]
        yield row | {"range": float(np.ptp([value for value in row.values() if isinstance(value, float)]))}


def summarise(rows: Sequence[Row]) -> dict[str, dict[str, float]]:
    """By model: each figure's mean and deviation, and Wilcoxon's p against the first model on the same scans."""
    by_model: dict[str, dict[object, Row]] = {str(row["model"]): {} for row in rows}
    for row in rows:
        if "refused" not in row:
            by_model[str(row["model"])][row["scan"]] = row
    first, summary = next(iter(by_model.values())), {}
    for model, scans in by_model.items():
        figures: dict[str, float] = {"scans": len(scans), "refused": len(rows) // len(by_model) - len(scans)}
        for name in dict.fromkeys(key for row in scans.values() for key, v in row.items() if isinstance(v, float)):
            values = {scan: float(row[name]) for scan, row in scans.items() if name in row}
            figures |= {name: float(np.mean([*values.values()])), f"{name}_sd": float(np.std([*values.values()]))}
            apart = [value - float(first[scan][name]) for scan, value in values.items() if name in first.get(scan, {})]
            if any(apart):
                figures[f"{name}_p"] = float(stats.wilcoxon(apart).pvalue)
        if len(scans) > 2 and "score" in figures:
            pairs = np.array([(row["score"], row["mu_error_pct"]) for row in scans.values()], float)
            figures["score_spearman"] = float(stats.spearmanr(*pairs.T).statistic)
        summary[model] = figures
    return summary


def _map_figures(result: MumapResult, case: Case) -> dict[str, float]:
    truth, grid = case.mu.values, (case.mu.values.shape, case.mu.affine)
    labels, mu = resample_labels(result.labels, *grid).values, resample(result.mu, *grid).values
    figures = label_figures(labels, truth) | {"mu_error_pct": mu_error_pct(mu, truth), "score": result.score}
    if (defect := case.subject.defect).any():
        doubt = resample(result.uncertainty, *grid).values
        intact = (truth > CLASS_EDGES_PER_CM[1]) & (case.subject.head_mm[2] > -30)
        figures["defect_open"] = np.mean((labels != BONE)[defect] & (mu[defect] < CLASS_EDGES_PER_CM[1]))
        figures["defect_uncertainty_ratio"] = doubt[defect].mean() / doubt[intact].mean()
    figures["flap_reported"] = result.missing_bone_ml > 0
    return {name: float(value) for name, value in figures.items()}


class _PetJudge:
    """Reconstructs one scan with attenuation and scatter from each map, on pixels twice the size of the truth's."""

    def __init__(self, sinogram: Sinogram, setup: Setup, case: Case) -> None:
        (width, depth), (pixel_mm, _) = setup.grid.shape, setup.grid.pixel_mm
        self._grid = Grid((width // 2, depth // 2), (2 * pixel_mm, 2 * pixel_mm), setup.grid.centre_mm)
        self._sinogram, self._like = sinogram, replace(setup, grid=self._grid).empty
        brain, (_, back_mm, up_mm) = case.subject.depth_mm > 2, case.subject.head_mm
        # The posterior fossa stands in for the cerebellum.
        fossa = brain & (back_mm > 15) & (up_mm < np.percentile(up_mm[brain], 10))
        mu, brain, fossa = (
            self._coarse(case.mu.with_values(v.astype(np.float32))) for v in (case.mu.values, brain, fossa)
        )
        self._head, self._brain, self._fossa = mu > CLASS_EDGES_PER_CM[0], brain > 0.5, fossa > 0.5
        self._reference = reconstruct(sinogram, self._grid, mu, _SETTINGS).image

    def figures(self, result: MumapResult) -> dict[str, float]:
        image = reconstruct(self._sinogram, self._grid, self._coarse(result.mu), _SETTINGS).image
        bias = abs(regional_bias_pct(image, self._reference, self._brain))
        figures = {"mean_region_pct": float(bias.mean()), "worst_region_pct": float(bias.max())}
        return figures | suvr_figures(image, self._reference, self._fossa, self._head)

    def _coarse(self, volume: Volume) -> np.ndarray:
        return resample(volume, self._like.values.shape, self._like.affine).values
