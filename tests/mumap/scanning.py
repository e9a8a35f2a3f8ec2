import numpy as np

from petac.imaging.resample import resample, resample_labels
from petac.mumap.metrics import label_figures
from petac.mumap.scans import Setup
from petac.pet.layout import Layout
from petac.pet.scanner import find_scanner
from petac.pet.simulate import Protocol
from petac.tomo.geometry import Grid

OFF_CENTRE = Grid((88, 104), (2.5, 2.5), (22.0, -14.0))


def discovery(model="ST", grid=OFF_CENTRE, tof_mash=0, **protocol):
    scanner = find_scanner(f"Discovery {model}")
    layout = Layout.of(scanner, 7, 3, views=scanner.detectors // 4, bins=181, tof_mash=tof_mash)
    return Setup(layout, grid, Protocol(**protocol))


def figures(result, true_mu):
    grid = true_mu.values.shape, true_mu.affine
    found = label_figures(resample_labels(result.labels, *grid).values, true_mu.values)
    return found | {"mass": resample(result.mu, *grid).values.sum() / true_mu.values.sum()}


def centre_mm(volume):
    values = np.maximum(volume.values, 0).astype(float)
    return volume.position_mm(np.tensordot(np.indices(values.shape), values, 3) / values.sum())
