"""A real server for tests: the stock command, on loopback, driven by the client that Slicer's module uses."""

import importlib.util
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.metadata import files
from pathlib import Path

from petac.resources import resource

START_S = 300


@cache
def slicer_module_folder():
    """Slicer's MONAI Label module, which ships in MONAI Label's wheel."""
    [script] = [file for file in files("monailabel") if file.match("slicer/MONAILabel/MONAILabel.py")]
    return Path(script.locate()).resolve().parent


@cache
def slicer_client():
    spec = importlib.util.spec_from_file_location("slicer_client", slicer_module_folder() / "MONAILabelLib/client.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@dataclass
class Server:
    url: str
    folder: Path
    pid: int | None = None

    @property
    def site(self):
        return self.folder / "site"

    @property
    def log(self):
        return self.folder / "server.log"

    def client(self, name="tester", token=None):
        """Slicer makes a new client for each call, and with a token it has to: a client keeps its last headers."""
        client = slicer_client().MONAILabelClient(self.url, str(self.folder / "downloads" / name), name)
        (self.folder / "downloads" / name).mkdir(parents=True, exist_ok=True)
        client.update_auth(token)
        return client


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def stock_arguments(studies, folder, port, conf=None):
    """The app is copied, since the stock command writes into its folder. Nothing is scored unless a test asks."""
    shutil.copytree(resource("apps/petac"), folder / "app", dirs_exist_ok=True)
    arguments = ["start_server", "--app", folder / "app", "--studies", studies, "--host", "127.0.0.1", "--port", port]
    for name, value in {"site": folder / "site", "score_ahead": 0, **(conf or {})}.items():
        arguments += ["--conf", name, value]
    return [str(argument) for argument in arguments]


def wait_for_port(port, is_alive, log):
    deadline = time.monotonic() + START_S
    while is_alive() and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.05)
    raise AssertionError(f"The server did not start:\n{log.read_text()[-4000:]}")


@contextmanager
def running(command, folder, port, env=None, scheme="http"):
    """Any command that serves on that port of the loopback address."""
    folder.mkdir(parents=True, exist_ok=True)
    server = Server(f"{scheme}://127.0.0.1:{port}", folder)
    variables = {**os.environ, "PYTHONUNBUFFERED": "1", **(env or {})}
    environment = {name: value for name, value in variables.items() if value is not None}
    with server.log.open("ab") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, cwd=folder, env=environment)
    server.pid = process.pid
    try:
        wait_for_port(port, lambda: process.poll() is None, server.log)
        yield server
    finally:
        process.kill()
        process.wait()


def running_server(studies, folder, conf=None, env=None, options=()):
    """`monailabel start_server`. `studies` is a folder or a URL, and `folder` takes all that the server writes."""
    port = free_port()
    command = [sys.executable, "-m", "monailabel.main", *stock_arguments(studies, folder, port, conf), *options]
    return running(command, folder, port, env)
