"""The time of metal artefact reduction: one slice in a warm process, then whole commands from cold."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numba
import numpy as np
import torch

from petac.ct.mar import correct_ct
from petac.ct.simulate import simulate_phantom
from petac.resources import resource


def command(*arguments: object) -> str:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "petac", *map(str, arguments)], capture_output=True, check=True)
    return f"{time.perf_counter() - start:.2f} s"


def main() -> None:
    numba.config.NUMBA_NUM_THREADS = 1
    torch.set_num_threads(1)
    scans = [simulate_phantom(site, np.random.default_rng(7), clear_slices=1).ct for site in ("hip", "spine", "dental")]
    for method in ("li", "nmar", "dlp", "dli"):
        slices = [scan.with_values(scan.values[..., 1:2]) for scan in scans]
        correct_ct(slices[0], method)
        start = time.process_time()
        for ct in slices * 2:
            correct_ct(ct, method)
        print(f"{method}: {(time.process_time() - start) / 6:.2f} CPU s a slice", flush=True)

    with tempfile.TemporaryDirectory() as scratch:
        folder, samples = Path(scratch), resource("sample-data")
        print("petac --help:", command("--help"))
        print("petac mar, the hip sample:", command("mar", samples / "hip.nii.gz", "--out", folder / "out"))
        print("petac mumap, the head sample:", command("mumap", samples / "head.zip", "--out", folder / "out"))


if __name__ == "__main__":
    main()
