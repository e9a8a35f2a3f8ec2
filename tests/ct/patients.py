"""Small simulated patients with known implants."""

from functools import cache

import numpy as np

from petac.ct.simulate import scan_with
from petac.ct.simulator import phantoms
from petac.ct.simulator.canvas import Blob, Canvas
from petac.ct.simulator.implants import Insert
from petac.ct.simulator.jaws import draw_jaw
from petac.ct.simulator.scanner import CtScanner
from petac.imaging.volume import Volume

SIZE, PIXEL_MM = 256, 0.9
IMPLANT_MM, SECOND_IMPLANT_MM, LESION_MM = (32.0, -10.0), (-40.0, -18.0), (-8.0, -10.0)


def limb(lesion_hu=0):
    """Muscle in fat, with a bone and an air pocket, so that no side is like another."""
    canvas = Canvas.filled(SIZE, PIXEL_MM, -1000)
    canvas.paint(Blob((0, 0), (100, 82)), -100, edge_mm=1)
    canvas.paint(Blob((0, 0), (88, 70)), 45, edge_mm=1)
    canvas.paint_bone(Blob((-45, 30), (15, 12)), np.random.default_rng(0), 3, 150)
    canvas.paint(Blob((10, 45), (9, 6)), -1000, edge_mm=1)
    canvas.paint(Blob(LESION_MM, (5, 5)), 45 + lesion_hu)
    return canvas


@cache
def limb_scan(material="cocr", radius_mm=9.0, lesion_hu=0, noise_hu=10.0, pair=False):
    patient = limb(lesion_hu)
    metal = patient.blank()
    for centre_mm in (IMPLANT_MM, SECOND_IMPLANT_MM)[: 1 + pair]:
        metal.paint(Blob(centre_mm, (radius_mm, radius_mm)), 1)
    inserts = [Insert(material, metal.values)] if material else []
    return scan_with(
        patient,
        inserts,
        CtScanner(geometry=(4.0, 0.8, 2.5), window="cosine", photons=1e6, noise_hu=noise_hu),
        np.random.default_rng(0),
        "limb",
    )


def mouth(rng):
    canvas = Canvas.filled(SIZE, PIXEL_MM, -1000)
    phantoms.draw_head(canvas, rng)
    draw_jaw(canvas, rng)
    return canvas


def volume(*slices, pixel_mm=(PIXEL_MM, PIXEL_MM)):
    affine = np.diag([*pixel_mm, 3.0, 1.0])
    affine[:2, 3] = -(np.array(slices[0].shape) - 1) / 2 * pixel_mm
    return Volume(np.stack(slices, -1), affine)


def distance_mm(point_mm):
    positions = Canvas.filled(SIZE, PIXEL_MM, 0).positions_mm
    return np.hypot(positions[:, None] - point_mm[0], positions - point_mm[1])
