"""The models on offer, and the library calls behind them."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from petac.errors import ModelError
from petac.imaging.ct import CtScan, read_ct
from petac.imaging.volume import Volume
from petac.jobs.output import Progress
from petac.jobs.tasks import TRAINABLE
from petac.learning.store import ModelStore
from petac.server.case import Kind
from petac.server.errors import NotFoundError
from petac.server.site import Site


@dataclass(frozen=True)
class Order:
    name: str
    source: Path
    folder: Path
    """Where the report goes."""
    label: Volume | None
    material: str | None
    store: ModelStore
    progress: Progress | None


@dataclass(frozen=True)
class Made:
    volumes: dict[str, Volume]
    """On the case's grid, by name."""
    summary: dict[str, Any]
    """What the viewer is told about them."""
    scan: CtScan | None = None


@dataclass(frozen=True)
class Model:
    kind: Kind
    description: str
    run: Callable[[Order], Made]
    weights: tuple[str, ...]
    """The networks that its result depends on. That of dli_mar finds the metal for every method."""


def _correct(method: str, order: Order) -> Made:
    from petac.jobs.mar import correct_scan
    from petac.jobs.mar_report import mar_report
    from petac.report.page import write_report

    scan = read_ct(order.source)
    outcome = correct_scan(
        scan, method=method, metal_mask=order.label, material=order.material, store=order.store, progress=order.progress
    )
    write_report(mar_report(outcome, order.name), order.folder)
    result = outcome.result
    implants = [{**asdict(implant), "centre_mm": list(map(float, implant.centre_mm))} for implant in result.implants]
    return Made(
        {"label": result.metal, "ct": result.ct, "mu": result.mu_slices, "uncertainty": result.uncertainty},
        {"model_version": result.model, "warnings": list(outcome.warnings), "implants": implants},
        scan,
    )


def _predict(order: Order) -> Made:
    from petac.jobs.mumap import mumap_report
    from petac.mumap.predict import predict_mumap
    from petac.pet.read import read_sinogram
    from petac.report.page import write_report

    tell = order.progress or (lambda done, total: None)
    tell(0, 2)
    sinogram = read_sinogram(order.source, rebinned=True)
    tell(1, 2)
    result = predict_mumap(sinogram, labels=order.label, store=order.store)
    tell(2, 2)
    write_report(mumap_report(result, sinogram, order.name), order.folder)
    return Made(
        {"label": result.labels, "mu": result.mu, "uncertainty": result.uncertainty},
        {"model_version": result.model, "warnings": list(result.warnings)},
    )


MODELS = {
    "sino2mumap": Model("sinogram", "A head's mu-map from its PET sinogram alone", _predict, ("sino2mumap",)),
    "dli_mar": Model(
        "ct", "Metal artefact reduction by a network on the image", partial(_correct, "dli"), ("dli_mar",)
    ),
    "dlp_mar": Model(
        "ct", "Metal artefact reduction by a network on projections", partial(_correct, "dlp"), ("dlp_mar", "dli_mar")
    ),
    "nmar": Model("ct", "Normalised metal artefact reduction", partial(_correct, "nmar"), ("dli_mar",)),
}
DEFAULT_MODELS: dict[Kind, str] = {"sinogram": "sino2mumap", "ct": "dli_mar"}


def find_model(name: str) -> Model:
    if name not in MODELS:
        raise NotFoundError(f"there is no model {name!r}: choose from {', '.join(MODELS)}")
    return MODELS[name]


def serving_versions(site: Site) -> dict[str, str]:
    """By network. One whose card is damaged is left out: running it reports that."""
    store, versions = ModelStore(site.root), {}
    for name in TRAINABLE:
        with suppress(ModelError):
            versions[name] = store.card(name).version
    return versions
