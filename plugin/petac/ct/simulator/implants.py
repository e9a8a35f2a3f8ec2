"""Implants shaped and placed like real ones, and the dense contrast that is mistaken for them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from petac.ct.simulator.canvas import Blob, Canvas, direction
from petac.learning.draws import log_uniform

CONTRAST = "iodine"

_ORTHOPAEDIC = {"titanium": 0.36, "cocr": 0.27, "iron": 0.24, "copper": 0.11, "gold": 0.02}
_DENTAL = {"amalgam": 0.38, "gold": 0.27, "cocr": 0.12, "titanium": 0.11, "iron": 0.06, "copper": 0.06}
_SMALL = {"titanium": 0.3, "iron": 0.25, "gold": 0.25, "copper": 0.1, "cocr": 0.1}


@dataclass(frozen=True, eq=False)
class Insert:
    material: str
    cover: np.ndarray
    """The share of each pixel that it fills; for contrast, the iodine in g/ml."""
    thickness_share: float = 1.0
    """The share of the slice's thickness that it reaches through."""


def dental(patient: Canvas, teeth: list[Blob], rng: np.random.Generator) -> list[Insert]:
    size = np.array([min(tooth.radii_mm) ** 3 for tooth in teeth])
    count = min(1 + rng.geometric(0.35) - (rng.random() < 0.3), len(teeth))
    chosen = [teeth[index] for index in rng.choice(len(teeth), count, replace=False, p=size / size.sum())]
    inserts = []
    for group in np.array_split(np.arange(count), 1 + (count > 1 and rng.random() < 0.3)):
        metal = patient.blank()
        for tooth in (chosen[index] for index in group):
            if rng.random() < 0.3:
                metal.paint(tooth.grown(rng.uniform(0, 1)), 1)
                if rng.random() < 0.4:
                    metal.paint(tooth.grown(-rng.uniform(0.6, 1.5)), 0)
            else:
                filling = replace(tooth, radii_mm=tuple(np.multiply(tooth.radii_mm, rng.uniform(0.3, 0.95, 2))))
                metal.paint(filling.moved(rng.normal(0, 0.7, 2)).roughened(rng, rng.uniform(0, 0.12)), 1)
        inserts += _made_of(_DENTAL, metal, rng, partial=0.35)
    return inserts


def joint(patient: Canvas, rng: np.random.Generator) -> list[Insert]:
    """A hip or shoulder prosthesis, on one side or both, cut through its head, cup or stem."""
    centre_mm, middle_mm = _in_bone(patient, rng, lateral=True), _middle_mm(patient)
    metal = patient.blank()
    mirrored = np.array([2 * middle_mm[0] - centre_mm[0], centre_mm[1]]) + rng.normal(0, 4, 2)
    both = abs(centre_mm[0] - middle_mm[0]) > 45 and rng.random() < 0.35
    for place in (centre_mm, mirrored)[: 1 + both]:
        angle, kind = rng.uniform(0, 2 * np.pi), rng.choice(["head", "cup", "stem"], p=[0.35, 0.15, 0.5])
        if kind == "stem":
            radius_mm = rng.uniform(4.5, 13)
            radii_mm = (radius_mm * rng.uniform(1, 2.8), radius_mm)
            part = Blob(place, radii_mm, angle, rng.uniform(2, 3.5)).roughened(rng, rng.uniform(0, 0.05))
        else:
            radius_mm = rng.uniform(10, 25)
            part = Blob(place, (radius_mm * rng.uniform(1, 1.1), radius_mm), angle)
        if rng.random() < 0.35:
            socket = part.grown(rng.uniform(2, 10)).moved(rng.normal(0, 2, 2)).roughened(rng, 0.06)
            patient.paint_bone(socket, rng, rng.uniform(1, 4), rng.uniform(50, 350) + 50 * patient.texture(rng, 4))
        metal.paint(part.grown(3) if kind == "cup" else part, 1)
        if kind == "cup":
            metal.paint(part.grown(-rng.uniform(0, 3)).moved(direction(angle) * rng.uniform(0, 7)), 0)
            metal.paint(part.grown(-rng.uniform(4, 9)), float(rng.random() < 0.7))
        if kind == "stem" and rng.random() < 0.3:
            for _ in range(rng.integers(1, 3)):
                lobe_mm = place + direction(angle + rng.normal(0, 0.3)) * radii_mm[0] * rng.uniform(-1.2, 1.2)
                metal.paint(Blob(lobe_mm, tuple(radius_mm * rng.uniform(0.6, 1.2, 2)), angle), 1)
        if kind != "stem" and rng.random() < 0.25:
            metal.paint(Blob(place + direction(angle) * 25, (20, rng.uniform(5, 8)), angle, 4), 1)
    return _made_of(_ORTHOPAEDIC, metal, rng, partial=0.1)


def spine(patient: Canvas, rng: np.random.Generator) -> list[Insert]:
    """Pedicle screws that lie in the slice or cross it, and the rods behind them."""
    centre_mm = _in_bone(patient, rng, lateral=False)
    half_gap_mm, radius_mm, inwards = rng.uniform(8, 30), rng.uniform(2, 4), rng.uniform(-0.2, 0.5)
    if rng.random() < 0.15:
        inwards = rng.uniform(-1.2, 1.2)
    kind, metal = rng.choice(["screws", "rods", "cage"], p=[0.62, 0.32, 0.06]), patient.blank()
    for side in (-1, 1) if rng.random() < 0.85 else (rng.choice([-1, 1]),):
        head_mm = centre_mm + np.array([side * half_gap_mm, 22]) + rng.normal(0, 2.5, 2)
        angle = -np.pi / 2 - side * (inwards + rng.normal(0, 0.06))
        if kind == "screws":
            half_mm = rng.uniform(15, 30) if rng.random() < 0.75 else rng.uniform(5, 15)
            thread_mm = rng.choice([0, 0.5])
            metal.paint(Blob(head_mm + direction(angle) * half_mm, (half_mm, radius_mm), angle, 5, (), thread_mm), 1)
        if kind == "cage":
            metal.paint(Blob(head_mm - [0, 24], (rng.uniform(8, 13), rng.uniform(2, 5)), angle, 4), 1)
        elif kind == "rods" or rng.random() < 0.65:
            radii_mm = tuple(rng.uniform(3.5, 7.5, 2)) if kind == "screws" or rng.random() < 0.3 else (radius_mm,) * 2
            metal.paint(Blob(head_mm, radii_mm, angle, rng.uniform(2, 3)), 1)
    if rng.random() < 0.08:
        metal.paint(Blob(centre_mm + np.array([0, 27]), (half_gap_mm, rng.uniform(1.2, 3)), power=5), 1)
    return _made_of(_ORTHOPAEDIC, metal, rng, partial=0.25)


def small(patient: Canvas, rng: np.random.Generator) -> list[Insert]:
    """Clips, seeds and wires inside the body, or leads on the skin."""
    on_skin, metal = rng.random() < 0.2, patient.blank()
    centre_mm = _in_tissue(patient, rng)
    for _ in range(rng.integers(1, 6)):
        place = _on_skin(patient, rng) if on_skin else centre_mm + rng.normal(0, 18, 2)
        radius_mm = rng.uniform(0.5, 2.2)
        metal.paint(Blob(place, (radius_mm * log_uniform(rng, 1, 4), radius_mm), rng.uniform(0, np.pi), 2.5), 1)
    return _made_of(_SMALL, metal, rng, partial=0.3)


def port(patient: Canvas, rng: np.random.Generator) -> list[Insert]:
    """A port or a pacemaker under the skin, or a plate or fragment anywhere."""
    metal, place = patient.blank(), _on_skin(patient, rng)
    outward = place - _middle_mm(patient)
    place = place - outward / np.linalg.norm(outward) * rng.uniform(6, 20)
    part = Blob(place, (rng.uniform(7, 22), rng.uniform(2, 7)), np.arctan2(outward[0], -outward[1]), rng.uniform(2, 5))
    if rng.random() < 0.35:
        part = replace(part, centre_mm=_in_tissue(patient, rng)).roughened(rng, 0.12)
    metal.paint(part, 1)
    if rng.random() < 0.4:
        metal.paint(part.grown(-rng.uniform(1.5, 3)).moved(rng.normal(0, 1, 2)), 0)
    return _made_of(_ORTHOPAEDIC, metal, rng, partial=0.3)


def contrast(patient: Canvas, rng: np.random.Generator) -> list[Insert]:
    """Undiluted contrast in a vein and its branches: as bright as metal, but winding, uneven and soft at the edge."""
    iodine = patient.blank()
    for _ in range(rng.integers(1, 4)):
        place, angle, radius_mm = _in_tissue(patient, rng), rng.uniform(0, 2 * np.pi), rng.uniform(2.5, 10)
        for _ in range(rng.choice([1, 3, 6, 9, 12])):
            width_mm = radius_mm * rng.uniform(0.6, 1.2)
            stretch = Blob(place, (width_mm * rng.uniform(1, 1.8), width_mm), angle).roughened(rng, 0.1)
            iodine.paint(stretch, 1, edge_mm=rng.uniform(0.5, 3.5))
            angle += rng.normal(0, 0.3)
            place = place + direction(angle) * radius_mm
    uneven = np.exp(rng.uniform(0.05, 0.35) * patient.texture(rng, rng.uniform(4, 10)))
    return [Insert(CONTRAST, iodine.values * uneven * rng.uniform(0.1, 0.4) * (patient.values > -400))]


def shaped_like(outline: Canvas, rng: np.random.Generator) -> list[Insert]:
    """An implant with the outline of a real one."""
    is_small = outline.values.sum() * outline.pixel_mm**2 < 150
    return _made_of(_DENTAL if is_small else _ORTHOPAEDIC, outline, rng, partial=0.25)


BODY_SITES: dict[str, Callable[[Canvas, np.random.Generator], list[Insert]]] = {
    "joint": joint,
    "spine": spine,
    "small": small,
    "port": port,
    "contrast": contrast,
}


def _made_of(odds: dict[str, float], metal: Canvas, rng: np.random.Generator, partial: float) -> list[Insert]:
    material = str(rng.choice(list(odds), p=list(odds.values())))
    if rng.random() < 0.3 and metal.values.max() > 0.5:
        # A surface that is rough at the scale of a pixel throws far finer streaks than a polished one.
        return [Insert(material, (metal.values > 0.5).astype(np.float32))]
    if rng.random() >= partial:
        return [Insert(material, metal.values)]
    # A surface that slopes through the slice: a core that fills its thickness, in a rim that does not.
    core = np.clip(4 * ndimage.gaussian_filter(metal.values, 1.2 / metal.pixel_mm) - rng.uniform(1.8, 3.2), 0, 1)
    core = np.minimum(core, metal.values)
    return [Insert(material, core), Insert(material, metal.values - core, rng.uniform(0.55, 0.98))]


def _middle_mm(patient: Canvas) -> np.ndarray:
    return patient.points_mm(patient.values > -400).mean(0)


def _in_tissue(patient: Canvas, rng: np.random.Generator) -> np.ndarray:
    return _drawn_from(patient, ndimage.uniform_filter((patient.values > -200) * np.float32(1), 15) ** 8, rng)


def _on_skin(patient: Canvas, rng: np.random.Generator) -> np.ndarray:
    tissue = patient.values > -400
    return _drawn_from(patient, tissue & (np.cumsum(tissue, axis=1) == 1), rng)


def _in_bone(patient: Canvas, rng: np.random.Generator, lateral: bool) -> np.ndarray:
    """A point in a large bone, far from the midline or on it."""
    bone = ndimage.gaussian_filter((patient.values[::4, ::4] > 150) * np.float32(1), 2.5 / patient.pixel_mm)
    off_middle_mm = abs(patient.positions_mm[::4, None] - _middle_mm(patient)[0])
    side = np.clip(off_middle_mm / 90, 0, 1) ** 4 if lateral else np.exp(-((off_middle_mm / 6) ** 2))
    buried = ndimage.gaussian_filter((patient.values[::4, ::4] > -200) * np.float32(1), 4 / patient.pixel_mm) ** 6
    odds = (bone**3 + 1e-5) * buried * side
    return _drawn_from(
        patient, np.kron(odds, np.ones((4, 4), np.float32))[: len(patient.values), : len(patient.values)], rng
    )


def _drawn_from(patient: Canvas, odds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    positions = patient.positions_mm
    in_view = np.hypot(positions[:, None], positions) < 0.95 * positions[-1]
    total = np.cumsum(odds * in_view, dtype=np.float64)
    return positions[np.array(np.unravel_index(np.searchsorted(total, rng.random() * total[-1]), odds.shape))]
