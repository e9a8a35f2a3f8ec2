"""From CT numbers to attenuation at 511 keV."""

import numpy as np

from petac.errors import InputError
from petac.imaging.hounsfield import CT_CEILING_HU

WATER_MU_PER_CM = 0.096
USUAL_KVP = 120.0

# Carney et al., Med Phys 33:976 (2006): the tube voltage, the slope above the break in 1/cm a HU, and the break in HU.
_KVP = (80, 100, 110, 120, 130, 140)
_BONE_SLOPE = (3.64e-5, 4.43e-5, 4.92e-5, 5.10e-5, 5.51e-5, 5.64e-5)
_BREAK_HU = (50, 52, 43, 47, 37, 30)
_KVP_RANGE = (70, 150)


def hu_to_mu(hu: np.ndarray, kvp: float = USUAL_KVP) -> np.ndarray:
    """Tissue's mu in 1/cm. Values above the usual ceiling count as the ceiling: the curve does not hold for metal."""
    slope, break_hu = _curve(kvp)
    hu = np.clip(hu, -1000, CT_CEILING_HU, dtype=np.float32)
    water_slope = WATER_MU_PER_CM / 1000
    return (hu + 1000) * np.float32(water_slope) + np.maximum(hu - break_hu, 0) * np.float32(slope - water_slope)


def check_kvp(kvp: float) -> None:
    if not _KVP_RANGE[0] <= kvp <= _KVP_RANGE[1]:
        raise InputError(f"a tube voltage of {kvp:g} kVp is outside the supported {_KVP_RANGE[0]} to {_KVP_RANGE[1]}")


def _curve(kvp: float) -> tuple[float, float]:
    check_kvp(kvp)
    # Past the table's ends, the slope follows the table's own trend.
    beyond = (kvp - np.clip(kvp, _KVP[0], _KVP[-1])) * (_BONE_SLOPE[-1] - _BONE_SLOPE[0]) / (_KVP[-1] - _KVP[0])
    return float(np.interp(kvp, _KVP, _BONE_SLOPE) + beyond), float(np.interp(kvp, _KVP, _BREAK_HU))
