"""Starts the stock server for each line of input, by forking, so that its long imports are paid for only once."""

import json
import os
import sys

import monailabel.app  # noqa: F401
from monailabel.main import Main

import petac.jobs.mar
import petac.server.app  # noqa: F401

for line in sys.stdin:
    if (pid := os.fork()) == 0:
        os.dup2(2, 1)
        sys.argv[1:] = json.loads(line)
        try:
            Main().run()
        finally:
            os._exit(1)
    print("pid", pid, flush=True)
    os.waitpid(pid, 0)
    print("ended", flush=True)
