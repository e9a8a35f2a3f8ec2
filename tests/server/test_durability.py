"""Kills and a full disk lose nothing that the server has acknowledged."""

import itertools
import json
import os
import signal
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Thread

import numpy as np
import pytest
import requests

from petac.imaging.files import read_volume
from petac.server.datastore import open_datastore
from petac.server.results import Results
from petac.server.service import Service, Settings
from tests.server.phantoms import SHAPE, Api, ct, metal_mask, refusal, saved
from tests.server.running import free_port, stock_arguments, wait_for_port

pytestmark = pytest.mark.slow

KILLS = 50


def numbered_label(number):
    """The implant, and that number's binary digits along a row."""
    values = metal_mask().values.copy()
    values[24:40, 35, 1] = (number >> np.arange(16)) & 1
    return metal_mask().with_values(values)


@contextmanager
def killable_servers(studies, folder):
    """Yields a function that starts the server, and returns its address and the function that kills it."""
    command, log, pids = [sys.executable, "-P", Path(__file__).with_name("forking.py")], folder / "server.log", []
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with log.open("w") as errors, subprocess.Popen(command, stderr=errors, cwd=folder, **pipes) as parent:

        def read(word):
            return next(line for line in parent.stdout if line.startswith(word))

        def kill():
            os.kill(pids.pop(), signal.SIGKILL)
            read("ended")

        def start():
            port = free_port()
            print(json.dumps(stock_arguments(studies, folder, port)), file=parent.stdin, flush=True)
            pids.append(int(read("pid").split()[1]))
            wait_for_port(port, Path(f"/proc/{pids[0]}").exists, log)
            return f"http://127.0.0.1:{port}", kill

        try:
            yield start
        finally:
            if pids:
                kill()


def test_fifty_kills_lose_no_acknowledged_label_or_upload(studies, tmp_path):
    numbers, acknowledged, refused = itertools.count(1), defaultdict(list), []
    rng, site = np.random.default_rng(0), tmp_path / "site"

    def send(url, action, number):
        content = saved(ct(number % 200) if action == "upload" else numbered_label(number), tmp_path / "sent.nrrd")
        file = (content.name, content.read_bytes())
        if action == "upload":
            return requests.put(f"{url}/datastore/?image={number}", files={"file": file})
        if action == "submit":
            return requests.put(f"{url}/datastore/label?image=one", files={"label": file})
        return requests.post(f"{url}/infer/nmar?image=one&output=json", files={"label": file})

    def keep_sending(url, action, answered):
        with suppress(requests.RequestException):
            while True:
                response = send(url, action, number := next(numbers))
                (acknowledged[action] if response.ok else refused).append(number if response.ok else response.text)
                answered.set()

    with killable_servers(studies, tmp_path) as start:
        for _, action in zip(range(KILLS), itertools.cycle(("submit", "upload", "infer"))):
            (url, kill), answered = start(), Event()
            assert requests.get(f"{url}/info/").json()["datastore"]["total"] >= 2 + len(acknowledged["upload"])
            began, client = time.monotonic(), Thread(target=keep_sending, args=(url, action, answered))
            client.start()
            assert answered.wait(300)
            time.sleep(rng.uniform(0, min(time.monotonic() - began, 0.5)))  # somewhere inside a later request
            kill()
            client.join()
        url, _ = start()
        assert send(url, "submit", 0).ok
    assert refused == []
    assert list((site / "tmp").iterdir()), "no kill came in the middle of a write"

    datastore = open_datastore(site)
    labels = [label.read().values for label in datastore.labels.history(datastore.case("one"))]
    kept = [int(values[24:40, 35, 1] @ 2 ** np.arange(16)) for values in labels]
    assert [number for number in kept if number in acknowledged["submit"]] == acknowledged["submit"]
    assert all(np.array_equal(values, numbered_label(n).values) for n, values in zip(kept, labels, strict=True))
    uploads = {int(case.id): case for case in datastore.cases() if datastore.is_upload(case)}
    assert uploads.keys() >= set(acknowledged["upload"])
    assert all(np.array_equal(datastore.scan(case).hu.values, ct(n % 200).values) for n, case in uploads.items())
    results = Results(datastore).all(datastore.case("one"))
    assert len(results) >= len(acknowledged["infer"])
    assert all(result.volume(name).values.shape == SHAPE for result in results for name in result.summary["volumes"])


def test_a_full_disk_is_said_and_loses_nothing(studies, tmp_path):
    """The disk is a small one in memory, mounted in a namespace of the test's own."""
    (tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=4m none "$1/disk" && exec "$0" -m tests.server.test_durability "$1"'
    subprocess.run(["unshare", "-rm", "sh", "-c", script, sys.executable, tmp_path], check=True, cwd=ROOT)
    assert np.array_equal(read_volume(tmp_path / "after.nrrd").values, metal_mask(3).values)


ROOT = Path(__file__).parents[2]


def fill_the_disk(folder):
    def start():
        return Api(Service(folder / "studies", folder / "disk" / "site", Settings(score_ahead=0)), folder)

    api, ballast = start(), folder / "disk" / "ballast"
    assert api.submit("one", metal_mask(1)).status_code == 200
    with suppress(OSError):
        ballast.write_bytes(bytes(8 * 2**20))

    api = start()
    for spare_bytes in (0, 4096):  # with one free block, the write fails half way
        os.truncate(ballast, ballast.stat().st_size - spare_bytes)
        for response in (api.submit("one", metal_mask(2)), api.upload("three", ct()), api.infer("nmar", "one")):
            assert refusal(response) == (
                507,
                "the server's disk is full: this was not saved, and nothing saved before is lost",
            )
        assert api.get("/info/").json()["datastore"] == {"total": 2, "completed": 1}
        assert np.array_equal(api.volume(api.stored("one")).values, metal_mask(1).values)

    ballast.unlink()
    assert api.submit("one", metal_mask(3)).json()["number"] == 2
    saved(api.volume(api.stored("one")), folder / "after.nrrd")


if __name__ == "__main__":
    fill_the_disk(Path(sys.argv[1]))
