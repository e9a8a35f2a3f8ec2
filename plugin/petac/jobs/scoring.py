"""How unsure the model that serves is of a case."""

from pathlib import Path
from typing import Literal

import numpy as np

from petac.ct.attenuation import USUAL_KVP
from petac.ct.mar import MarResult, correct_ct
from petac.imaging.ct import read_ct
from petac.learning.selection import Score, features_of
from petac.learning.store import ModelStore
from petac.mumap.predict import predict_mumap
from petac.pet.read import read_sinogram

_BODY_HU = -500


def score_case(kind: Literal["ct", "sinogram"], source: Path, store: ModelStore) -> Score:
    if kind == "sinogram":
        mumap = predict_mumap(read_sinogram(source, rebinned=True), store=store)
        return Score("sino2mumap", mumap.model, mumap.score, features_of(mumap.mu))
    scan, version = read_ct(source), store.card("dli_mar").version
    result = correct_ct(scan.hu, "dli", kvp=scan.kvp or USUAL_KVP, store=store)
    return Score("dli_mar", version, ct_uncertainty(result), features_of(result.ct))


def ct_uncertainty(result: MarResult) -> float:
    """The root mean square over the tissue of the corrected slices, in HU. 0 if there is no metal."""
    ct, metal, uncertainty = (
        v.values[..., result.corrected_slices] for v in (result.ct, result.metal, result.uncertainty)
    )
    tissue = uncertainty[(ct > _BODY_HU) & (metal == 0)]
    return float(np.sqrt(np.square(tissue, dtype=np.float64).mean())) if tissue.size else 0.0
