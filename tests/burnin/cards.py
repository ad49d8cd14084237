"""Simulated cards for a run: the server that plays them, and the Python that reaches it."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
GPU_PYTHON = CHECKOUT / "tests/standins/gpu_python"


@contextlib.contextmanager
def card_server(folder, scratch):
    argv = [sys.executable, GPU_PYTHON / "server.py", folder, scratch]
    env = {**os.environ, "PYTHONPATH": str(CHECKOUT), "OMP_NUM_THREADS": "1"}
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env) as server:
        assert server.stdout.readline() == b"listening\n"
        yield Path(folder)


def fit(folder, cards):
    """Returns the interpreter."""
    (folder / "rig.json").write_text(json.dumps(cards))
    (folder / "python").write_bytes((GPU_PYTHON / "python").read_bytes())
    (folder / "python").chmod(0o755)
    return folder / "python"
