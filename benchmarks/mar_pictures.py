"""Draws docs/images/mar.png: the middle slice of each sample CT, before and after each method."""

from pathlib import Path

from matplotlib.figure import Figure

from petac.ct.mar import correct_ct
from petac.imaging.files import read_volume
from petac.resources import resource

METHODS = {"NMAR": "nmar", "DLP-MAR": "dlp", "DLI-MAR": "dli"}
ROWS = {"dental": slice(60, 330), "hip": slice(120, 390), "spine": slice(130, 400)}


def main() -> None:
    figure = Figure(figsize=(12, 5.6), facecolor="black")
    panels = figure.subplots(len(ROWS), 1 + len(METHODS), gridspec_kw={"wspace": 0, "hspace": 0})
    for row, (name, shown) in zip(panels, ROWS.items(), strict=True):
        ct = read_volume(resource("sample-data") / f"{name}.nii.gz")
        ct = ct.with_values(ct.values[..., 2:3])
        images = {"Uncorrected": ct} | {title: correct_ct(ct, method).ct for title, method in METHODS.items()}
        for panel, (title, image) in zip(row, images.items(), strict=True):
            panel.imshow(image.values[30:-30, shown, 0].T, cmap="gray", vmin=-350, vmax=450)
            panel.set_axis_off()
            if name == "dental":
                panel.set_title(title, color="white")
    figure.subplots_adjust(0, 0, 1, 0.95)
    figure.savefig(Path(__file__).parents[1] / "docs/images/mar.png", dpi=110)


if __name__ == "__main__":
    main()
