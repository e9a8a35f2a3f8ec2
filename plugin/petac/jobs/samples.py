"""Procedural scans to try petac on: the sample data, and more like it."""

from pathlib import Path

import numpy as np

from petac.ct.simulate import simulate_phantom
from petac.ct.simulator.scanner import CtScanner
from petac.errors import InputError
from petac.imaging.files import write_volume
from petac.imaging.volume import Volume
from petac.mumap.sample import SAMPLE_SEED, simulate_phantom_scan
from petac.pet.write import write_sinogram

_CT_MATERIALS = {"dental": "amalgam", "hip": "cocr", "spine": "titanium"}
_SCANNER = CtScanner(window="cosine", photons=1e6, scatter_share=0.01, smooths_weak_signal=True)


def write_samples(folder: Path, seed: int = 0, truth: bool = False, replace: bool = False) -> list[Path]:
    """Three CTs with metal and a head's sinogram. The truth goes to a folder of its own."""
    paths = {name: folder / f"{name}.nii.gz" for name in _CT_MATERIALS} | {"head": folder / "head.zip"}
    truths = folder / "truth"
    if not replace and (taken := [path for path in (*paths.values(), *[truths] * truth) if path.exists()]):
        raise InputError(f"{taken[0]} exists: choose another --out, or add --replace")
    (truths if truth else folder).mkdir(parents=True, exist_ok=True)
    known: dict[str, Volume] = {}
    for name, material in _CT_MATERIALS.items():
        rng = np.random.default_rng([seed, 6])
        scan = simulate_phantom(name, rng, slices=3, clear_slices=1, material=material, scanner=_SCANNER)  # type: ignore[arg-type]
        write_volume(scan.ct, paths[name])
        known |= {f"{name}-ct": scan.truth, f"{name}-metal": scan.metal, f"{name}-mu": scan.mu}
    sinogram, known["head-mu"] = simulate_phantom_scan(np.random.default_rng(SAMPLE_SEED + seed))
    write_sinogram(sinogram, paths["head"])
    for name, volume in known.items() if truth else ():
        write_volume(volume, truths / f"{name}.nii.gz")
    return list(paths.values())
