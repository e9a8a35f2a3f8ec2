"""X-ray spectra, and how materials attenuate them."""

from functools import cache

import numpy as np

from petac.ct.materials import METALS
from petac.ct.simulator.implants import CONTRAST

ENERGIES_KEV = np.r_[np.arange(25.0, 80, 6), np.arange(85.0, 140, 9)]
WATER, BONE, ALUMINIUM = "water", "bone", "aluminium"

_OTHERS = {
    WATER: ({"H": 0.112, "O": 0.888}, 1.0),
    BONE: ({"H": 0.034, "C": 0.155, "N": 0.042, "O": 0.44, "P": 0.104, "Ca": 0.225}, 1.92),
    ALUMINIUM: ({"Al": 1.0}, 2.7),
    CONTRAST: ({"I": 1.0}, 1.0),
}


@cache
def mu_per_mm(name: str) -> np.ndarray:
    """At each of `ENERGIES_KEV`."""
    import xraydb

    shares, density = _OTHERS.get(name) or (METALS[name].mass_shares, METALS[name].density_g_per_ml)
    per_gram = sum(share * xraydb.mu_elam(element, ENERGIES_KEV * 1000) for element, share in shares.items())
    return np.asarray(per_gram * density / 10, np.float32)


def detected_spectrum(kvp: int, aluminium_mm: float) -> np.ndarray:
    """Each energy's share of the signal in a detector that integrates energy."""
    signal = _tube_spectrum(kvp) * np.exp(-aluminium_mm * mu_per_mm(ALUMINIUM)) * ENERGIES_KEV
    return (signal / signal.sum()).astype(np.float32)


@cache
def _tube_spectrum(kvp: int) -> np.ndarray:
    import spekpy

    energies_kev, fluence = spekpy.Spek(kvp=kvp, th=8, dk=2).filter("Al", 2).get_spectrum()
    edges = np.r_[20, (ENERGIES_KEV[1:] + ENERGIES_KEV[:-1]) / 2, 150]
    return np.histogram(energies_kev, edges, weights=fluence)[0]
