"""Metal artefact reduction for a whole CT, and the mu-map that follows from it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import get_args

import numpy as np

from petac.ct.attenuation import USUAL_KVP, check_kvp, hu_to_mu
from petac.ct.correction import CorrectedSlice, Corrector, Method
from petac.ct.frame import Frame
from petac.ct.implants import Implant, place_implants, solid_metal
from petac.ct.materials import metals_named
from petac.ct.nmar import BRIGHT_HU
from petac.ct.planes import grown
from petac.ct.tasks import DliTask, DlpTask
from petac.ct.truncation import truncated_slices
from petac.errors import InputError
from petac.imaging.slicewise import Box, slicewise, whole
from petac.imaging.volume import Volume
from petac.learning.store import ModelStore

_BLOOD_MU_PER_CM = 0.102  # iodine that saturates a CT adds only a few percent at 511 keV
_SURPRISING_RATIO = 1.6
_LARGE_IMPLANT_ML = 1.0


@dataclass(frozen=True, eq=False)
class MarResult:
    ct: Volume
    metal: Volume
    mu_slices: Volume
    """`mu`, computed as it is read: whole, it is twice the size of the CT."""
    uncertainty: Volume
    """In HU: the network's expected error for DLI-MAR, and otherwise the difference between NMAR and LI."""
    model: str
    implants: list[Implant] = field(default_factory=list)
    corrected_slices: list[int] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @cached_property
    def mu(self) -> Volume:
        return whole(self.mu_slices)


def correct_ct(
    ct: Volume,
    method: str = "dli",
    *,
    metal_mask: np.ndarray | None = None,
    kvp: float = USUAL_KVP,
    material: str | None = None,
    store: ModelStore | None = None,
    model: str | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> MarResult:
    """Correct each axial slice `ct.values[:, :, k]` that holds metal. The others come back unchanged.

    `material` is as for `metals_named`. `model` names other weights for the method's network, as `ModelStore.load`
    takes them.
    """
    check_kvp(kvp)
    named = metals_named(material)
    corrector, version = _corrector(method, ct, store or ModelStore(), model)
    shape = ct.values.shape
    if metal_mask is not None and metal_mask.shape != shape:
        raise InputError(f"the metal mask has {metal_mask.shape} voxels and the CT {shape}")
    mask = None if metal_mask is None else metal_mask.astype(bool, copy=False)

    # Fortran order keeps a slice together, so the slices that stay zero are never given memory.
    metal, uncertainty = (ct.with_values(np.zeros(shape, dtype, order="F")) for dtype in ("u1", "f4"))
    corrected = ct.with_values(ct.values.copy(order="F"))
    changed_mu: dict[int, np.ndarray] = {}
    mu = slicewise(shape, ct.affine, partial(_mu_part, changed_mu, corrected.values, kvp))
    result = MarResult(corrected, metal, mu, uncertainty, version)
    suspects = []
    for k in range(shape[2]):
        if ct.values[:, :, k].max() >= BRIGHT_HU or (mask is not None and mask[:, :, k].any()):
            suspects.append(k)

    solids, with_contrast, unmarked = {}, 0, 0
    for done, k in enumerate(suspects, 1):
        found = corrector.correct(ct.values[:, :, k], None if mask is None else mask[:, :, k])
        if found.tissue_hu is not None:
            solids[k] = solid_metal(found.masks, k, ct.spacing_mm[:2].mean())
            changed_mu[k] = _put_in(result, k, found, solids[k], kvp)
        if found.masks.contrast.any():
            changed_mu[k] = np.where(found.masks.contrast, np.float32(_BLOOD_MU_PER_CM), mu.values[:, :, k])
            with_contrast += 1
        unmarked += np.count_nonzero(found.masks.recognised & ~grown(found.masks.metal, 2))
        if progress:
            progress(done, len(suspects))

    result.corrected_slices.extend(solids)
    result.implants.extend(place_implants(list(solids.values()), ct, named, changed_mu))
    left_alone = len(suspects) - len(solids) if mask is None else 0
    unseen = sum(np.count_nonzero(result.metal.values[:, :, k]) - len(solid) for k, solid in solids.items())
    result.warnings.extend(_warnings(ct, result.implants, left_alone, with_contrast, unseen * ct.voxel_ml))
    if unmarked:
        result.warnings.append(f"{unmarked * ct.voxel_ml:.2g} mL looks like metal but lies outside the mask.")
    return result


def _corrector(method: str, ct: Volume, store: ModelStore, model: str | None) -> tuple[Corrector, str]:
    """And the name of the models behind it."""
    methods: tuple[Method, ...] = get_args(Method)
    if method not in methods:
        raise InputError(f"unknown method {method!r}: choose from {', '.join(methods)}")
    frame = Frame.around(ct.values.shape, ct.spacing_mm)
    finder = store.load(DliTask(), None if method == "dlp" else model)
    if method == "dli":
        return Corrector(method, frame, finder.network), finder.version
    projections = store.load(DlpTask(), model) if method == "dlp" else None
    name = f"{projections.version if projections else method} with mask from {finder.version}"
    return Corrector(method, frame, finder.network, projections.network if projections else None), name


def _mu_part(changed_mu: dict[int, np.ndarray], hu: np.ndarray, kvp: float, box: Box) -> np.ndarray:
    mu = hu_to_mu(hu[box], kvp)
    for place, k in enumerate(range(hu.shape[2])[box[2]]):
        if k in changed_mu:
            mu[:, :, place] = changed_mu[k][box[:2]]
    return mu


def _put_in(result: MarResult, k: int, found: CorrectedSlice, voxels: np.ndarray, kvp: float) -> np.ndarray:
    """Returns the slice's mu, with the solid metal still at its CT number's."""
    assert found.tissue_hu is not None
    hu, metal, solid = result.ct.values[:, :, k], found.masks.metal, np.zeros_like(found.masks.metal)
    solid[tuple(voxels["index"].T[:2])] = True
    tissue = np.clip(found.tissue_hu, max(hu.min(), -1024), hu.max())
    mu = hu_to_mu(np.where(metal, hu, tissue), kvp).astype(np.float32, order="F")
    corrected = found.masks.with_metal(tissue, hu, solid)
    hu[:] = np.rint(corrected) if hu.dtype.kind in "iu" else corrected
    result.metal.values[:, :, k] = metal
    result.uncertainty.values[:, :, k] = found.error_hu
    return mu


def _warnings(ct: Volume, implants: list[Implant], left_alone: int, with_contrast: int, unseen_ml: float) -> list[str]:
    warnings = []
    if left_alone:
        warnings.append(
            f"Slices left as they were although they pass {BRIGHT_HU} HU: {left_alone}. The bright parts look like "
            "enamel, dense bone or contrast. If they are metal, mark them in a metal mask."
        )
    if with_contrast:
        warnings.append(f"Slices where dense contrast was given the mu of blood: {with_contrast}.")
    if unseen_ml:
        warnings.append(f"{unseen_ml:.2g} mL of the mask does not look like solid metal, and has its CT number's mu.")
    for number, implant in enumerate(implants, 1):
        if abs(np.log(implant.mu_per_cm / implant.estimated_mu_per_cm)) > np.log(_SURPRISING_RATIO):
            warnings.append(
                f"Implant {number} was given {implant.material}'s {implant.mu_per_cm:.2f}/cm, "
                f"but its artefact suggests {implant.estimated_mu_per_cm:.2f}/cm."
            )
    if any(
        implant.estimated and implant.volume_ml > _LARGE_IMPLANT_ML and implant.material != "titanium"
        for implant in implants
    ):
        warnings.append(
            "A large implant's material was estimated. Titanium can be taken for a denser metal, which can double the "
            "SUV beside it: name the material if it is known."
        )
    if truncated := truncated_slices(ct):
        warnings.append(
            f"Slices where the patient runs out of the CT's field: {truncated}. The mu-map lacks the tissue outside, "
            "and PET corrected with it reads low."
        )
    return warnings
