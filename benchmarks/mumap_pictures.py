"""Draws docs/images/mumap.png: a procedural head, and the map that each packaged model gives, and any others named.

python benchmarks/mumap_pictures.py [NAME=MODEL ...]
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from petac.imaging.resample import resample
from petac.mumap.predict import predict_mumap, uncorrected_image
from petac.mumap.scans import Setup, draw_case
from petac.pet.layout import Layout
from petac.pet.scanner import find_scanner
from petac.pet.simulate import Protocol
from petac.tomo.geometry import Grid


def main(models: dict[str, str]) -> None:
    layout = Layout.of(find_scanner("Discovery 690"), 7, 3, views=144, bins=181, tof_mash=5)
    setup, rng = Setup(layout, Grid((108, 128), (2.0, 2.0)), Protocol()), np.random.default_rng(1)
    case = draw_case(setup, None, "test", rng, tracer="fdg")
    flap = (np.linalg.norm(case.subject.head_mm.T - (70, 0, 20), axis=-1).T < 42) & (case.mu.values > 0.1)
    case = replace(case, mu=case.mu.with_values(np.where(flap, np.float32(0.098), case.mu.values)))
    scan = setup.scan(case.activity, case.mu.values, rng)
    maps = {name: predict_mumap(scan, model=model).mu for name, model in models.items()}
    images = {"Uncorrected PET": uncorrected_image(scan), "Truth": case.mu} | maps
    _, y, z = np.argwhere(flap).mean(0).round().astype(int)
    figure = Figure(figsize=(1.75 * len(images), 4.7), facecolor="black")
    spacing = {"wspace": 0, "hspace": 0, "height_ratios": [256, 154, 130]}
    for panels, (name, image) in zip(
        figure.subplots(3, len(images), gridspec_kw=spacing).T, images.items(), strict=True
    ):
        values = resample(image, flap.shape, case.mu.affine).values
        cuts = [(values[..., z], 1), (values[:, y], 1.635), (values[42], 1.635)]
        for panel, (cut, aspect) in zip(panels, cuts, strict=True):
            panel.imshow(cut.T, cmap="gray", vmin=0, vmax=values.max() if "PET" in name else 0.17, aspect=aspect)
            panel.set_axis_off()
        panels[0].set_title(name, color="white", size=11)
    figure.subplots_adjust(0, 0, 1, 0.94)
    figure.savefig(Path(__file__).parents[1] / "docs/images/mumap.png", dpi=100)


if __name__ == "__main__":
    packaged = {"Default": "sino2mumap", "Paper's network": "sino2mumap-fbp"}
    main(packaged | dict(argument.split("=", 1) for argument in sys.argv[1:]))
