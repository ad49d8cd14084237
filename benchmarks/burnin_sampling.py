"""The CPU that the supervisor and the sampler take during a run on eight simulated H100s.

The sampler runs the real nvidia-ml-py over a simulated library. Its figure includes that library's
Python, and none of the time that a real driver takes to answer.
"""

import argparse
import contextlib
import os
import sys
import tempfile
import threading
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.burnin.cards import card_server
from tests.burnin.nodes import LocalNode, wait_for
from tests.standins.gpu_python.standin_rig import H100


def find(root):
    """The supervisor runs with root as an argument. The sampler is the server's first fork."""
    found = {"supervisor": [], "sampler": []}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            words = (process / "cmdline").read_text().split("\0")
            if str(root) in words and "run" in words:
                found["supervisor"].append(process)
            elif str(root / "server") in words and (process / "cwd").resolve() != root / "server":
                found["sampler"].append(process)
    return {name: min(ones, key=lambda path: int(path.name)) for name, ones in found.items()}


def cpu_seconds(process):
    threads = process.glob("task/*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=60)
    seconds = parser.parse_args().seconds
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        (root / "server").mkdir()
        with card_server(root / "server", root) as server:
            node = LocalNode(root, server)
            settings = {"seconds": int(1.5 * seconds) + 10}
            run = threading.Thread(target=node.burn, args=[H100] * 8, kwargs=settings)
            run.start()
            events = node.state / "latest/events.jsonl"
            wait_for(lambda: events.exists() and '"sustained"' in events.read_text())
            processes = find(root)
            before = {name: cpu_seconds(process) for name, process in processes.items()}
            time.sleep(seconds)
            used = {name: cpu_seconds(processes[name]) - before[name] for name in processes}
            run.join()
    for name, cpu in {**used, "together": sum(used.values())}.items():
        print(f"{name}: {100 * cpu / seconds:.2f}% of a core")
    print(f"load average {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
