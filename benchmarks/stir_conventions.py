"""Check that petac and STIR mean the same by their files: geometry, bin orders and attenuation maps."""

import tempfile
from pathlib import Path

import numpy as np
from stir_tools import Stir, arguments

from petac.imaging.resample import resample
from petac.imaging.volume import Volume
from petac.pet.acquisition import Acquisition
from petac.pet.layout import Layout
from petac.pet.mu_input import read_mu
from petac.pet.osem import Osem
from petac.pet.projector import attenuation_factors
from petac.pet.read import read_sinogram
from petac.pet.scanner import find_scanner
from petac.pet.sinogram import Sinogram
from petac.pet.stir import stir_grid, write_stir_image
from petac.pet.write import write_projections, write_sinogram

_SIEMENS = """!INTERFILE:=
!originating system:=1104
%SMS-MI header name space:=sinogram subheader
%SMS-MI version number:=3.4
!GENERAL DATA:=
!name of data file:=siemens.s
%compression:=off
!GENERAL IMAGE DATA:=
image data byte order:=LITTLEENDIAN
%patient orientation:=HFS
!PET data type:=emission
data format:=sinogram
number format:=signed integer
!number of bytes per pixel:=2
number of dimensions:=3
matrix axis label[1]:=bin
matrix axis label[2]:=projection
matrix axis label[3]:=plane
matrix size[1]:=10
matrix size[2]:=12
matrix size[3]:=453
%axial compression:=11
%maximum ring difference:=27
number of rings:=55
%number of segments:=5
%segment table:={109,97,97,75,75}
%total number of sinograms:=5889
applied corrections:=
%number of TOF time bins:=13
%TOF mashing factor:=1
number of scan data types:=2
scan data type description[1]:=prompts
scan data type description[2]:=randoms
data offset in bytes[1]:=0
data offset in bytes[2]:=1413360
!IMAGE DATA DESCRIPTION:=
!image duration (sec):=100
END OF INTERFILE :=
"""


def blank(layout: Layout, position: str = "HFS") -> Sinogram:
    return Sinogram.of(np.zeros(layout.shape, np.float32), layout, acquisition=Acquisition(position))


def ball(centre_mm: np.ndarray, radius_mm: float, pixel_mm: float) -> Volume:
    count = int(radius_mm / pixel_mm) + 2
    affine = np.diag([pixel_mm] * 3 + [1.0])
    affine[:3, 3] = centre_mm - count * pixel_mm
    distance_mm = np.linalg.norm(np.indices((2 * count + 1,) * 3) - count, axis=0) * pixel_mm
    return Volume(np.clip((radius_mm - distance_mm) / pixel_mm + 0.5, 0, 1).astype(np.float32), affine)


def point_error(stir: Stir, layout: Layout, position: str) -> float:
    """STIR projects a bead that petac exported; how far from it, in voxels, does petac's image of that lie?"""
    template, bead = blank(layout, position), ball(np.array([61.3, -37.9, 22.4]), 6, 3)
    write_sinogram(template, stir.folder / "template.hs")
    write_stir_image(bead, template, stir.folder / "bead.hv")
    stir.run("forward_project", "projected.hs", "bead.hv", "template.hs")
    sinogram, grid = read_sinogram(stir.folder / "projected.hs"), stir_grid(64, 3.0)
    image = Volume(Osem(sinogram, grid, subsets=4).run(iterations=4), sinogram.affine(grid))
    centre = np.indices(image.values.shape).reshape(3, -1) @ image.values.ravel() / image.values.sum()
    return float(abs(centre - image.index_of(bead.centre_mm)).max())


def attenuation_error(stir: Stir) -> float:
    """The mean difference in percent between STIR's factors and petac's, over lines through an off-centre ball."""
    layout = Layout.of(find_scanner("Discovery ST"), 1, 12, views=30, bins=101)
    template, water = blank(layout), ball(np.array([43.0, -29.0, 5.0]), 65, 2.5)
    water = water.with_values(0.096 * water.values)
    write_sinogram(template, stir.folder / "template.hs")
    write_stir_image(water, template, stir.folder / "mu.hv")
    stir.run("calculate_attenuation_coefficients", "--AF", "survival.hs", "mu.hv", "template.hs")
    grid = stir_grid(128, 2.5)
    mu = read_mu(stir.folder / "mu.hv", template.acquisition)
    ours = attenuation_factors(resample(mu, (128, 128, 47), template.affine(grid)).values, layout, grid)
    return float(100 * abs(read_sinogram(stir.folder / "survival.hs").counts / ours - 1)[ours < 0.9].mean())


def same_when_converted(stir: Stir, name: str) -> bool:
    """Whether a file reads the same as STIR's rewriting of it."""
    stir.run("stir_math", "-s", "converted.hs", name)
    ours, theirs = (read_sinogram(stir.folder / one) for one in (name, "converted.hs"))
    geometry = [(*one.angles_rad, *one.offsets_mm, *one.tof_centres_mm) for one in (ours.layout, theirs.layout)]
    return np.array_equal(ours.counts, theirs.counts) and np.allclose(*geometry, atol=1e-2)


def main() -> None:
    options, rng = arguments(__doc__).parse_args(), np.random.default_rng(0)
    st, d690 = find_scanner("Discovery ST"), find_scanner("Discovery 690")
    with tempfile.TemporaryDirectory() as scratch:
        stir = Stir(options.stir, folder := Path(scratch))
        for name, layout, position in (
            ("span 1, mashed views", Layout.of(st, 1, 23, views=42, bins=70), "HFS"),
            ("span 7, arc-corrected", Layout.of(st, 7, 17, views=70, bins=71, arc_bin_mm=3.0), "FFP"),
            ("time of flight", Layout.of(d690, 3, 4, views=48, bins=95, tof_mash=5), "HFS"),
        ):
            print(f"bead, {name}, {position}: off by {point_error(stir, layout, position):.3f} voxel")
        print(f"attenuation factors from mu.hv: {attenuation_error(stir):.2f} % apart on average")

        (folder / "siemens.s.hdr").write_text(_SIEMENS, newline="\r\n")
        rng.integers(1, 99, 10 * 12 * 453 * 14).astype("<i2").tofile(folder / "siemens.s")
        print("Siemens's segment and TOF order:", same_when_converted(stir, "siemens.s.hdr"))

        layout = Layout.of(d690, 3, 4, views=12, bins=10, tof_mash=11)
        write_projections(rng.random(layout.shape) + 1, layout, Acquisition(), folder / "order.hs")
        text = (folder / "order.hs").read_text()
        (folder / "order.hs").write_text(
            text.replace("Scanner parameters", "TOF bin order := {0,-1,2,1,-2}\nScanner parameters", 1)
        )
        print("TOF bin order:", same_when_converted(stir, "order.hs"))
        start, end = text.index("Scanner parameters"), text.index("effective central")
        (folder / "order.hs").write_text(text[:start] + text[end:])
        print("a header that only names its scanner:", same_when_converted(stir, "order.hs"))


if __name__ == "__main__":
    main()
