"""Missing skull. A network expects a whole one; time of flight can show that a piece is gone."""

from dataclasses import replace

import numpy as np
from scipy import linalg, ndimage, special
from scipy.spatial.distance import cdist

from petac.imaging.volume import Volume
from petac.mumap.consistency import SLAB_PLANES, Evidence, in_slabs, weigh_evidence
from petac.mumap.cranium import rough_cavity
from petac.mumap.frame import GRID, PIXEL_MM, PLANE_MM, Frame
from petac.mumap.maps import HeadMaps
from petac.mumap.networks import BONE, SOFT_TISSUE

_SECTORS = 36
_SOFT_MU_PER_CM = 0.098
_VAULT_MM = 105.0  # down from the top of the cavity; the network's skull base is too often wrong to be judged
_RADII_MM = (28, 35, 43, 52, 62)
_PRIOR_LOG_ODDS = -9.0  # few patients lack a flap, and the network's own errors can mimic one
_SUSPICIOUS_LOG_ODDS = -6.0
_SHARE_SEEN = 0.85  # the fitted activity takes up the rest of a flap's signal
_MOST_REMOVED = 1.6
_SKULL_ERROR = 0.22
"""How far the network's skull is off, as a share of it, in patches of about 3 cm."""


def open_defect(frame: Frame, maps: HeadMaps) -> tuple[HeadMaps, float, list[str]]:
    """The maps without a flap that is likelier gone than not, its volume in mL, and warnings.

    A flap that is only suspected stays in the map, and raises the uncertainty there.
    """
    (chance, log_odds), excess = likeliest_flap(frame, maps), np.maximum(maps.mu_per_cm - _SOFT_MU_PER_CM, 0)
    if log_odds < _SUSPICIOUS_LOG_ODDS:
        return maps, 0.0, []
    if log_odds < 0:
        warning = "Time of flight hints at missing or thin skull, where the uncertainty is raised. The map keeps it."
        return replace(maps, error_per_cm=maps.error_per_cm + excess * chance / 2), 0.0, [warning]
    gone = np.clip((chance - 0.3) / 0.25, 0, 1)
    chances = maps.chances.copy()
    chances[SOFT_TISSUE] += gone * chances[BONE]
    chances[BONE] *= 1 - gone
    error = maps.error_per_cm + excess * (gone * (1 - chance) + (1 - gone) * chance)
    voxels = np.sum((maps.chances[BONE] > 0.5) & (chances[BONE] <= 0.5))
    after = replace(maps, chances=chances, mu_per_cm=maps.mu_per_cm - gone * excess, error_per_cm=error)
    ml = float(voxels * PIXEL_MM**2 * PLANE_MM / 1000)
    warning = (
        f"Time of flight shows about {ml:.0f} mL of skull missing, which the map leaves out. "
        "If the patient has had no such surgery, the map is wrong there."
    )
    return after, ml, [warning]


def likeliest_flap(frame: Frame, maps: HeadMaps) -> tuple[np.ndarray, float]:
    """Each voxel's chance of lying in the flap if there is one, and the log odds of that against a whole skull."""
    skull, wedges = _skull(maps), _wedges()
    if not skull.any():
        return skull, -np.inf
    sectors = in_slabs(skull)[..., None] * wedges[:, :, None]
    masses, places_mm = _sector_places(sectors)
    evidence = weigh_evidence(frame, maps.mu_per_cm, maps.error_per_cm, sectors)
    slope, curvature = _allowing_for_the_network(evidence, places_mm)
    flaps = _flaps(places_mm, masses)
    slopes, curvatures = flaps @ slope, ((flaps @ curvature) * flaps).sum(1)
    gains = _SHARE_SEEN * (slopes - _SHARE_SEEN * curvatures / 2)
    log_odds, best = special.logsumexp(gains) - np.log(len(gains)) + _PRIOR_LOG_ODDS, gains.argmax()
    if slopes[best] > _MOST_REMOVED * curvatures[best]:
        log_odds = min(log_odds, -1)  # more is missing than there is bone, so something else is wrong
    if frame.is_cropped:
        log_odds = min(log_odds, -1)  # lines that tilt in from beyond the frame are not modelled
    return _on_voxels(special.softmax(gains) @ flaps, wedges, skull) * (skull > 0), float(log_odds)


def _skull(maps: HeadMaps) -> np.ndarray:
    """The mu that the vault adds to soft tissue's. The vault is the bone that is near both the brain and the skin."""
    halved = np.s_[::2, ::2, ::2]
    soft = Volume(maps.chances[SOFT_TISSUE][halved] > 0.7, np.diag([2 * PIXEL_MM, 2 * PIXEL_MM, 2 * PLANE_MM, 1]))
    cavity = rough_cavity(soft) > 1
    solid = np.stack([ndimage.binary_fill_holes(plane) for plane in np.moveaxis(maps.tissue[halved], 2, 0)], -1)
    vault = ndimage.distance_transform_edt(~cavity, soft.spacing_mm) < 13
    vault &= ndimage.distance_transform_edt(solid, soft.spacing_mm) < 28
    below_top_mm = (np.nonzero(cavity)[2].max(initial=0) - np.arange(cavity.shape[2])) * 2 * PLANE_MM
    vault &= below_top_mm < _VAULT_MM
    vault = vault.repeat(2, 0).repeat(2, 1).repeat(2, 2)[..., : maps.tissue.shape[2]]
    return np.maximum(maps.mu_per_cm - _SOFT_MU_PER_CM, 0) * vault * (maps.chances[BONE] > 0.02)


def _wedges() -> np.ndarray:
    """`[x, y, sector]`: overlapping wedges around the middle of the brain, which add up to 1."""
    turn = np.arctan2(GRID.positions_mm(1) - 15, GRID.positions_mm(0)[:, None]) * _SECTORS / (2 * np.pi)
    apart = (turn[..., None] - np.arange(_SECTORS) + _SECTORS / 2) % _SECTORS - _SECTORS / 2
    return np.maximum(1 - abs(apart), 0).astype(np.float32)


def _sector_places(sectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    masses = sectors.sum((0, 1)) + 1e-9
    x, y = (np.tensordot(GRID.positions_mm(axis), sectors.sum(1 - axis), 1) / masses for axis in (0, 1))
    z = np.broadcast_to(np.arange(len(masses))[:, None] * SLAB_PLANES * PLANE_MM, masses.shape)
    return masses.ravel(), np.stack([x, y, z], -1).reshape(-1, 3)


def _allowing_for_the_network(evidence: Evidence, places_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The slope and curvature that are left when smooth errors of the network's skull may explain the data too."""
    squares = cdist(places_mm, places_mm, "sqeuclidean")
    spread = _SKULL_ERROR**2 * sum(
        share * np.exp(-squares / (2 * mm**2)) for share, mm in [(0.3, 6), (0.4, 22), (0.6, 80)]
    )
    curvature = linalg.block_diag(*evidence.curvature)
    left = linalg.solve(np.eye(len(squares)) + curvature @ spread, np.c_[evidence.slope.ravel(), curvature])
    return left[:, 0], left[:, 1:]


def _flaps(places_mm: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """`[flap, sector]`: ovals of several sizes, around each sector that has a fair amount of bone."""
    centres_mm = places_mm[masses > 0.4 * np.median(masses[masses > 1e-3 * masses.max()])]
    distances = [cdist(centres_mm * [1, 1, tall], places_mm * [1, 1, tall]) for tall in (0.8, 1, 1.3)]
    return np.concatenate([np.clip((mm - apart) / 12 + 0.5, 0, 1) for apart in distances for mm in _RADII_MM])


def _on_voxels(shares: np.ndarray, wedges: np.ndarray, like: np.ndarray) -> np.ndarray:
    slabs = wedges @ shares.reshape(-1, _SECTORS).T.astype(np.float32)
    return ndimage.uniform_filter1d(slabs.repeat(SLAB_PLANES, 2)[..., : like.shape[2]], SLAB_PLANES, 2)
