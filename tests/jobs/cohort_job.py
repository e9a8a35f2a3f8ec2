"""A job small enough for a test cluster, which counts its runs and can kill its worker."""

import json
import os
import signal

from petac.errors import InputError


def scale(source, folder, progress, *, gain):
    runs = source.parent.parent / f"{source.stem}.runs"
    first = not runs.exists()
    with runs.open("a") as file:
        file.write("x")
    text = source.read_text()
    if text == "bad":
        raise InputError("it is not a number")
    (folder / "report.json").write_text(json.dumps({"model": "m", "figures": {"Value": gain * float(text)}}))
    if source.stem == "fatal" and first:
        os.kill(os.getpid(), signal.SIGKILL)
    return ["it is negative"] if float(text) < 0 else []


def weigh(source, folder, progress):
    size = sum(path.stat().st_size for path in source.parent.iterdir())
    (folder / "report.json").write_text(json.dumps({"figures": {"Bytes": size}}))
