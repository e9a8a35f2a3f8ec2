"""A real PACS. Orthanc listens on every address, so it runs only in a network namespace of the test's own."""

import ctypes
import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import requests
from dicomweb_client import DICOMwebClient

from tests.server.running import wait_for_port

CLONE_NEWNET = 0x40000000
PLUGIN = "/usr/share/orthanc/plugins/libOrthancDicomWeb.so"
PORT = 8042
LOGIN = ("petac", "a test password")
LOGIN_SETTINGS = {"MONAI_LABEL_DATASTORE_USERNAME": LOGIN[0], "MONAI_LABEL_DATASTORE_PASSWORD": LOGIN[1]}
URL = f"http://127.0.0.1:{PORT}/dicom-web"


@contextmanager
def own_network():
    """This thread, and all that it starts meanwhile, has a loopback interface and nothing else.

    Older threads stay outside. Starlette's TestClient reuses such threads, so inside here a server must be a process.
    """
    libc = ctypes.CDLL(None, use_errno=True)
    with Path("/proc/thread-self/ns/net").open() as outside:
        assert libc.unshare(CLONE_NEWNET) == 0, f"No network namespace: {os.strerror(ctypes.get_errno())}"
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert libc.setns(outside.fileno(), CLONE_NEWNET) == 0


class Orthanc:
    def __init__(self, folder):
        self._folder = folder
        self.session = requests.Session()
        self.session.auth, self.session.trust_env = LOGIN, False
        self.client = DICOMwebClient(URL, self.session)

    def start(self):
        program = shutil.which("Orthanc", path=f"{os.environ['PATH']}:/usr/sbin")
        assert program, "These tests need Debian's orthanc and orthanc-dicomweb"
        settings = {
            "StorageDirectory": str(self._folder),
            "IndexDirectory": str(self._folder),
            "Plugins": [PLUGIN],
            "HttpPort": PORT,
            "DicomServerEnabled": False,
            "AuthenticationEnabled": True,
            "RegisteredUsers": dict([LOGIN]),
        }
        (self._folder / "orthanc.json").write_text(json.dumps(settings))
        log = self._folder / "orthanc.log"
        with log.open("ab") as file:
            self._process = subprocess.Popen([program, self._folder / "orthanc.json"], stdout=file, stderr=file)
        wait_for_port(PORT, lambda: self._process.poll() is None, log)

    def stop(self):
        self._process.terminate()
        self._process.wait()

    @contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    def load(self, folder):
        for path in sorted(folder.rglob("*.dcm")):
            self.session.post(f"http://127.0.0.1:{PORT}/instances", data=path.read_bytes()).raise_for_status()

    def ours(self, **filters):
        """The patient's series that petac made, by description. No two may share one."""
        found = {}
        for match in self.client.search_for_series(search_filters=filters):
            series = self.client.retrieve_series(match["0020000D"]["Value"][0], match["0020000E"]["Value"][0])
            if (description := series[0].get("SeriesDescription", "")).startswith("petac"):
                assert description not in found
                found[description] = sorted(series, key=lambda instance: instance.InstanceNumber)
        return found

    def instance_count(self):
        return self.session.get(f"http://127.0.0.1:{PORT}/statistics").json()["CountInstances"]


@contextmanager
def running_orthanc(folder):
    with own_network():
        orthanc = Orthanc(folder)
        orthanc.start()
        try:
            yield orthanc
        finally:
            orthanc.stop()
