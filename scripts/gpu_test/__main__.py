"""Makes `python3 scripts/gpu_test` work in a tree that isn't installed."""

import sys
from importlib import import_module
from pathlib import Path

if __name__ == "__main__":
    folder = Path(__file__).resolve().parent
    sys.path[:1] = [str(folder.parent), str(folder.parents[1])]
    sys.exit(import_module(f"{folder.name}.main").main())
