"""The server's start-up, what HTTP adds to a correction, and how fast /info answers meanwhile.

Run from the checkout: python -m benchmarks.server [METHOD] [SLICES]
"""

import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import requests

from petac.imaging.files import read_volume, write_volume
from petac.jobs.mar import run_mar
from petac.resources import resource
from tests.server.running import running_server


def main(method: str = "dli", slices: str = "24") -> None:
    model, hip = {"nmar": "nmar"}.get(method, f"{method}_mar"), read_volume(resource("sample-data") / "hip.nii.gz")
    values = np.take(hip.values, range(int(slices)), axis=2, mode="wrap")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "studies").mkdir()
        for case in ("cold", "warm"):
            write_volume(hip.with_values(values), folder / "studies" / f"{case}.nii.gz")
            (folder / case).mkdir()
            began = time.perf_counter()
            run_mar(folder / "studies" / f"{case}.nii.gz", folder / case, method=method)
            library_s = time.perf_counter() - began
        print(f"{model} on {' x '.join(map(str, values.shape))}; library, warm: {library_s:.2f} s")

        began = time.perf_counter()
        with running_server(folder / "studies", folder) as server, ThreadPoolExecutor(1) as pool:
            print(f"start-up: {time.perf_counter() - began:.1f} s")
            for case in ("cold", "warm"):
                url, params = f"{server.url}/infer/{model}?image={case}&output=image", '{"result": "ct"}'
                infer, waits_s = pool.submit(requests.post, url, data={"params": params}), []
                while not infer.done():
                    waits_s.append(requests.get(f"{server.url}/info/").elapsed.total_seconds())
                    time.sleep(0.1)
                infer.result().raise_for_status()
                print(
                    f"HTTP, {case}: {infer.result().elapsed.total_seconds():.2f} s; meanwhile {len(waits_s)} of /info: "
                    f"median {np.median(waits_s):.3f} s, slowest {max(waits_s):.3f} s"
                )


if __name__ == "__main__":
    main(*sys.argv[1:])
