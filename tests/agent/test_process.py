"""Running programs in a GPU container, whose layout and Python are not a distribution's."""

import os
import sys
from pathlib import Path

from provision.agent import process


def test_a_python_without_memfd_create_runs_programs(monkeypatch):
    """conda's is built so."""
    monkeypatch.delattr(os, "memfd_create", raising=False)
    assert process.capture(["cat"], stdin=b"said").stdout == b"said"


def test_a_containers_folders_are_searched_after_the_systems():
    folders = process.output("sh", "-c", "echo $PATH").strip().split(":")
    assert folders.index("/usr/local/nvidia/bin") > folders.index("/bin")
    assert str(Path(sys.executable).parent) in folders
