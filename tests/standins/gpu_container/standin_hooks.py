"""Gives every process of one Python a card. A .pth file there imports this.

NVML is the simulated one of $STANDIN_ROOT/etc/standin-cards.json, or the replay of the archive
that $STANDIN_ARCHIVE names.
"""

import ctypes
import json
import os
import sys
from importlib.machinery import PathFinder
from pathlib import Path


def nvml():
    if path := os.environ.get("STANDIN_ARCHIVE"):
        import replay

        return replay.Library.in_place_of_this_process(path)
    import nvml_library
    import standin_rig

    rig = Path(os.environ["STANDIN_ROOT"], "etc/standin-cards.json").read_text()
    return nvml_library.Library(standin_rig.cards(json.loads(rig)))


class CDLL(ctypes.CDLL):
    def __new__(cls, name, *arguments, **options):
        return nvml() if name == "libnvidia-ml.so.1" else super().__new__(cls)


class AfterTorch:
    @staticmethod
    def find_spec(name, *_):
        if name != "torch" or not (spec := PathFinder.find_spec(name)):
            return None
        execute = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (execute(module), __import__("standin_card"))
        return spec


ctypes.CDLL = CDLL
sys.meta_path.insert(0, AfterTorch)
