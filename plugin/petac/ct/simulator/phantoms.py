"""Procedural slices of a head, a pelvis and a trunk, for when no patients' CTs are at hand."""

import numpy as np

from petac.ct.simulator.canvas import Blob, Canvas, direction
from petac.imaging.hounsfield import AIR_HU

_FAT_HU, _MUSCLE_HU = -100, 45


def draw_head(canvas: Canvas, rng: np.random.Generator) -> None:
    """At the level of the mouth, which `draw_jaw` then fills."""
    outline = Blob((0, 0), (rng.uniform(62, 76), rng.uniform(85, 98)), power=2.2).roughened(rng, 0.012)
    _draw_flesh(canvas, outline, rng, fat_mm=rng.uniform(4, 9))
    canvas.paint(Blob((0, 6), (rng.uniform(8, 14), rng.uniform(4, 7))).roughened(rng, 0.1), AIR_HU, edge_mm=1)
    _draw_vertebra(canvas, rng, 26, scale=0.6)


def draw_pelvis(canvas: Canvas, rng: np.random.Generator) -> None:
    outline = Blob((0, 0), (rng.uniform(160, 190), rng.uniform(98, 120)), power=2.6).roughened(rng, 0.01)
    _draw_flesh(canvas, outline, rng, fat_mm=rng.uniform(12, 28))
    canvas.paint(Blob((0, 5), (48, 62)), _FAT_HU, edge_mm=2)
    canvas.paint(Blob((0, -22), (rng.uniform(25, 38), 26)).roughened(rng, 0.04), 10, edge_mm=1)
    rectum = Blob((0, 36), (16, 14)).roughened(rng, 0.06)
    canvas.paint(rectum, _MUSCLE_HU, edge_mm=1)
    canvas.paint(rectum.grown(-rng.uniform(5, 10)), AIR_HU, edge_mm=1)
    marrow, hip_mm, head_mm = 230 + 60 * canvas.texture(rng, 4), rng.uniform(82, 92), rng.uniform(20, 25)
    for side in (-1, 1):
        canvas.paint_bone(Blob((side * (hip_mm - 14), 0), (22, 46), power=2.4).roughened(rng, 0.04), rng, 2, marrow)
        head = Blob((side * hip_mm, -4), (head_mm, head_mm))
        canvas.paint(head.grown(3), 80, edge_mm=1)
        canvas.paint_bone(head, rng, 1.2, marrow + 80)
    canvas.paint_bone(Blob((0, 72), (18, 7)), rng, 1.2, marrow)


def draw_trunk(canvas: Canvas, rng: np.random.Generator) -> None:
    wide_mm, deep_mm = rng.uniform(140, 175), rng.uniform(100, 120)
    outline = Blob((0, 0), (wide_mm, deep_mm), power=2.3).roughened(rng, 0.01)
    fat_mm = rng.uniform(8, 20)
    _draw_flesh(canvas, outline, rng, fat_mm)
    canvas.paint(Blob((0, -14), (wide_mm - fat_mm - 16, deep_mm - fat_mm - 26), power=2.3), _FAT_HU, edge_mm=1)
    canvas.paint(Blob((-0.5 * wide_mm, -22), (36, 48)).roughened(rng, 0.05), rng.uniform(55, 110), edge_mm=1)
    for _ in range(9):
        loop = Blob((rng.uniform(-25, 0.55 * wide_mm), rng.uniform(-55, -15)), tuple(rng.uniform(8, 16, 2)))
        canvas.paint(loop.roughened(rng, 0.08), 35, edge_mm=1)
        canvas.paint(loop.grown(-5).roughened(rng, 0.1), rng.choice([AIR_HU, 10, 10, 200]), edge_mm=1)
    spine_mm = deep_mm - fat_mm - 66
    canvas.paint(Blob((9, spine_mm - 31), (10, 10)), rng.uniform(45, 220), edge_mm=1)
    for side in (-1, 1):
        canvas.paint(Blob((side * 68, spine_mm + 4), (21, 27), side * 0.5), rng.uniform(35, 160), edge_mm=1)
        for angle in (0.0, 0.55):
            centre_mm = direction(angle) * [side * (wide_mm - fat_mm - 9), deep_mm - fat_mm - 4]
            canvas.paint_bone(Blob(centre_mm, (4, 10), side * 1.3 * angle), rng, 1.5, 200)
    _draw_vertebra(canvas, rng, spine_mm, scale=1.0)


def draw_arms(canvas: Canvas, rng: np.random.Generator) -> None:
    for side in (-1, 1):
        arm = Blob((side * rng.uniform(150, 195), rng.uniform(-40, 50)), tuple(rng.uniform(42, 65, 2)))
        _draw_flesh(canvas, arm.roughened(rng, 0.04), rng, fat_mm=rng.uniform(5, 20))
        canvas.paint_bone(Blob(arm.centre_mm, tuple(rng.uniform(9, 15, 2))).roughened(rng, 0.06), rng, 4, 0)


def draw_couch(canvas: Canvas, rng: np.random.Generator) -> None:
    """A shell filled with foam, behind whatever the slice holds."""
    back_mm = canvas.positions_mm[(canvas.values > -400).any(0)].max() + rng.uniform(2, 30)
    x, y = canvas.positions_mm[:, None], canvas.positions_mm
    half_mm, thick_mm = rng.uniform(170, 240), rng.uniform(15, 55)
    top_mm = back_mm - rng.uniform(0, 25) * (x / half_mm) ** 2
    depth_mm = np.minimum(y - top_mm, top_mm + thick_mm * (1 - abs(x / half_mm) ** rng.uniform(2, 8)) - y)
    shell = np.exp(-np.minimum((depth_mm / rng.uniform(0.8, 2)) ** 2, 30))
    couch = AIR_HU + rng.uniform(500, 1500) * shell + rng.uniform(20, 110) * (depth_mm > 0)
    np.maximum(canvas.values, couch, out=canvas.values)


def _draw_flesh(canvas: Canvas, outline: Blob, rng: np.random.Generator, fat_mm: float) -> None:
    canvas.paint(outline, 0, edge_mm=0.5)
    canvas.paint(outline.grown(-2), _FAT_HU, edge_mm=1)
    fascia = np.exp(-np.minimum((canvas.texture(rng, 28) / 0.13) ** 2, 30))
    canvas.paint(outline.grown(-fat_mm).roughened(rng, 0.015), _MUSCLE_HU - 110 * fascia, edge_mm=1.5)


def _draw_vertebra(canvas: Canvas, rng: np.random.Generator, y_mm: float, scale: float) -> None:
    marrow = rng.uniform(120, 260) + 40 * canvas.texture(rng, 4)
    canvas.paint_bone(Blob((0, y_mm + 25 * scale), (19 * scale, 17 * scale)), rng, 2, marrow + 150)
    canvas.paint_bone(Blob((0, y_mm + 48 * scale), (4 * scale, 15 * scale)), rng, 2, marrow)
    for side in (-1, 1):
        process = Blob((side * 28 * scale, y_mm + 27 * scale), (15 * scale, 4 * scale), side * 0.25)
        canvas.paint_bone(process, rng, 1.5, marrow)
    canvas.paint_bone(Blob((0, y_mm), (23 * scale, 17 * scale), power=2.3), rng, 1.5, marrow)
    canvas.paint(Blob((0, y_mm + 25 * scale), (11 * scale, 8.5 * scale)), 25, edge_mm=1)
