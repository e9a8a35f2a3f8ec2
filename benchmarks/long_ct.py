"""Time and memory of `petac mar` from a cold start on a long 512 x 512 CT, as DICOM and as NIfTI."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def write_ct(folder: Path, slices: int, with_metal: int) -> None:
    """In a process of its own, since a child's peak memory starts from its parent's."""
    import numpy as np

    from petac.ct.simulate import simulate_phantom
    from petac.imaging.dicom.standalone import new_study, volume_series
    from petac.imaging.dicom.writing import write_instances
    from petac.imaging.files import write_volume

    ct = simulate_phantom("hip", np.random.default_rng(0), clear_slices=1).ct
    layers = np.zeros(slices, int)
    layers[slices // 4 : slices // 4 + with_metal] = 1
    ct = ct.with_values(np.ascontiguousarray(ct.values.T)[layers].T)
    write_instances(volume_series(ct, "ct", new_study("phantom", "phantom"), "CT"), folder / "dicom")
    write_volume(ct, folder / "nifti.nii.gz")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slices", type=int, default=600)
    parser.add_argument("--with-metal", type=int, default=60, help="0 leaves only reading, writing and the report")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write_ct, folder, options.slices, options.with_metal).result()
        for name in ("dicom", "nifti.nii.gz"):
            start = time.perf_counter()
            command = [sys.executable, "-m", "petac", "mar", folder / name, "--out", folder / "out"]
            _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
            if status:
                sys.exit(f"petac mar failed on {name}")
            wall_s, cpu_s = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
            print(f"{name:13} {wall_s:5.1f} s, {cpu_s:5.1f} CPU s, {usage.ru_maxrss / 2**20:.2f} GB")


if __name__ == "__main__":
    main()
