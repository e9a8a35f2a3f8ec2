"""Jaws with teeth, drawn into a head: public CTs with a jaw free of metal are rare."""

import numpy as np
from scipy import ndimage

from petac.ct.simulator.canvas import Blob, Canvas

# From the first incisor to the wisdom tooth: the crown's length along the arch, and its width across it.
_CROWNS_MM = ((6.5, 6.0), (6.2, 6.0), (7.3, 7.6), (7.0, 8.2), (7.0, 8.6), (10.8, 10.6), (10.2, 10.4), (9.6, 10.0))


def draw_jaw(head: Canvas, rng: np.random.Generator) -> list[Blob]:
    """Replace the front of the head with a mouth, and return its teeth."""
    tissue = head.points_mm(head.values > -400)
    middle_mm = float(np.median(tissue[:, 0]))
    front_mm = float(tissue[abs(tissue[:, 0] - middle_mm) < 20, 1].min()) + rng.uniform(8, 15)
    scale, half_width_mm = rng.uniform(0.85, 1.1), rng.uniform(23, 31)
    soft = rng.uniform(20, 60) + 22 * head.texture(rng, 7)
    head.paint(Blob((middle_mm, front_mm + 30), (half_width_mm + 15, 39), power=2.3), soft, edge_mm=2)
    if rng.random() < 0.4:
        gap = Blob((middle_mm, front_mm + rng.uniform(20, 40)), (rng.uniform(5, 17), rng.uniform(2, 14)))
        head.paint(gap.roughened(rng, 0.15), -1000, edge_mm=1.5)

    depth = np.linspace(0, 9.5, 300) ** 2
    arch = np.stack([half_width_mm * (1 - np.exp(-((depth / rng.uniform(13, 24)) ** 0.6))) + 0.16 * depth, depth], 1)
    along_mm = np.r_[0, np.cumsum(np.linalg.norm(np.diff(arch, axis=0), axis=1))]

    def on_arch(distance_mm: float, side: int, radii_mm: tuple[float, float], power: float = 2.0) -> Blob:
        at = min(int(np.searchsorted(along_mm, distance_mm)), len(arch) - 2)
        step = (arch[at + 1] - arch[at]) * [side, 1]
        return Blob(arch[at] * [side, 1] + [middle_mm, front_mm], radii_mm, np.arctan2(step[1], step[0]), power)

    # The slice cuts the roots in their bone (0), the crowns (1), or, since jaws slope, some of each.
    level, slope = rng.uniform(-0.2, 1.2), rng.normal(0, 0.008)
    bone = head.blank()
    for side in (-1, 1):
        for distance_mm in np.arange(0, rng.uniform(60, 98), 3.0):
            if level + slope * (distance_mm - 30) < 0.65 or distance_mm > 64 * scale:
                half_mm = float(np.interp(distance_mm, [0, 45, 62, 98], [4.5, 7.5, 6.5, 3])) * scale
                bone.paint(on_arch(distance_mm, side, (5, half_mm)), 1)
    depth_mm = ndimage.distance_transform_edt(bone.values > 0.5) * head.pixel_mm
    cortex = np.clip(rng.uniform(2.3, 3.8) - depth_mm, 0, 1)
    bone_hu = cortex * rng.uniform(900, 1700) + (1 - cortex) * (rng.uniform(250, 750) + 120 * head.texture(rng, 3))
    head.values[:] += bone.values * (bone_hu - head.values)

    teeth, enamel_hu, dentine_hu = [], rng.uniform(1800, 3700), rng.uniform(1250, 1850)
    for side in (-1, 1):
        distance_mm = 0.0
        for length_mm, width_mm in np.array(_CROWNS_MM[: rng.integers(6, 9)]) * scale:
            distance_mm += length_mm
            if rng.random() < 0.08:
                continue
            crown = float(np.clip(level + slope * (distance_mm - 30) + rng.normal(0, 0.08), 0, 1))
            radii_mm = (length_mm / 2 * (0.62 + 0.36 * crown), width_mm / 2 * (0.8 + 0.2 * crown))
            tooth = on_arch(distance_mm - length_mm / 2, side, radii_mm, 2.5).roughened(rng, 0.04)
            head.paint(tooth, enamel_hu if crown > 0.6 else dentine_hu, edge_mm=0.5)
            head.paint(tooth.grown(-rng.uniform(1, 2)), dentine_hu, edge_mm=0.8)
            if crown < 0.85:
                head.paint(Blob(tooth.centre_mm, (0.12 * length_mm, 0.15 * width_mm), tooth.angle_rad), 500, edge_mm=1)
            teeth.append(tooth)
    return teeth
