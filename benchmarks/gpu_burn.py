"""Runs our load and gpu-burn, plain and with -tc, in turn on one idle card.

    pytorch-python benchmarks/gpu_burn.py /path/to/gpu-burn/gpu_burn

It needs torch and nvidia-ml-py, and nothing else of ours installed. Exit 1: a target was missed.
"""

import argparse
import contextlib
import io
import os
import statistics
import subprocess
import sys
import threading
import time
from pathlib import Path

import pynvml
import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from provision.payloads.burnin.checker import seconds_for
from provision.payloads.burnin.gpu_loads import Loads
from provision.payloads.burnin.layout import SUSTAINED

PASSES = 8


def median_watts(card, work):
    """Over the last two thirds, since gpu-burn spends its first seconds preparing."""
    watts, done = [], threading.Event()

    def sample():
        while not done.wait(0.2):
            watts.append(pynvml.nvmlDeviceGetPowerUsage(card) / 1000)

    threading.Thread(target=sample, daemon=True).start()
    result = work()
    done.set()
    return statistics.median(watts[len(watts) // 3 :]), result


def gpu_burn(program, options, seconds):
    # It looks for its compare kernel in the working directory.
    argv = [program, *options, str(seconds)]
    done = subprocess.run(argv, cwd=program.parent, capture_output=True, text=True)
    if done.returncode or "OK" not in done.stdout:
        sys.exit(f"{program} failed:\n{(done.stdout + done.stderr)[-1000:]}")


def rate(step, seconds):
    """Products a second over the last two thirds. A step returns how many it has finished."""
    for share in (1 / 3, 2 / 3):
        began, count = time.monotonic(), 0
        while time.monotonic() < began + share * seconds:
            count += step()
    return count / (time.monotonic() - began)


def bare_step(products, device):
    case, count = products.dense[0], max(1, round(0.25 / products.seconds_each))
    seconds_for(lambda: [torch.mm(*case[:2], out=products.result) for _ in range(count)], device)
    return count


def memory_rates(patterns, device):
    """Bytes a second across the memory bus. A pass is four crossings, and a copy two."""
    patterns.finish_pass()
    half = len(patterns.blocks) // 2
    pairs = list(zip(patterns.blocks[:half], patterns.blocks[half:], strict=False)) * PASSES
    ours = seconds_for(lambda: patterns.queue(PASSES * patterns.steps_a_pass), device)
    plain = seconds_for(lambda: [to.copy_(source) for source, to in pairs], device)
    return 4 * PASSES * patterns.bytes / ours, 2 * len(pairs) * pairs[0][0].nbytes / plain


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gpu_burn", type=Path, help="your own build of it")
    parser.add_argument("--card", type=int, default=0, help="as nvidia-smi numbers it")
    parser.add_argument("--seconds", type=int, default=120, help="for each load")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    given = parser.parse_args()
    if not os.access(given.gpu_burn, os.X_OK) or given.gpu_burn.is_dir():
        parser.error(f"{given.gpu_burn} is not a program")
    program, seconds, device = given.gpu_burn.resolve(), given.seconds, given.device

    pynvml.nvmlInit()
    card = pynvml.nvmlDeviceGetHandleByIndex(given.card)
    os.environ["CUDA_VISIBLE_DEVICES"] = pynvml.nvmlDeviceGetUUID(card)
    limit = pynvml.nvmlDeviceGetEnforcedPowerLimit(card) / 1000
    print(f"{pynvml.nvmlDeviceGetName(card)}, limit {limit:g} W, PyTorch {torch.__version__}")

    watts = {}
    for options in ([], ["-tc"]):  # First, while the card's memory is free.
        name = " ".join(["gpu-burn", *options])
        watts[name], _ = median_watts(card, lambda o=options: gpu_burn(program, o, seconds))
    with contextlib.redirect_stdout(io.StringIO()) as said:
        loads = Loads(device)
        loads.fill()
        bare = rate(lambda: bare_step(loads.products, device), seconds)
        ours, checked = median_watts(card, lambda: rate(lambda: loads.step(SUSTAINED, 1), seconds))
        patterns, copy = memory_rates(loads.patterns, device)
    if '"wrong"' in said.getvalue():
        sys.exit(f"the card gave wrong results:\n{said.getvalue()[:2000]}")

    tera = loads.products.flops / 1e12
    rows = [
        ("power against the limit", ours, limit, "W", 95),
        *((f"power against {name}", ours, theirs, "W", 100) for name, theirs in watts.items()),
        ("checked against bare products", checked * tera, bare * tera, "TFLOPS", 90),
        ("patterns against a plain copy", patterns / 1e9, copy / 1e9, "GB/s", 70),
    ]
    missed = False
    for name, value, other, unit, target in rows:
        percent = round(100 * value / other)
        missed |= percent < target
        word = "MISSED" if percent < target else "met"
        print(
            f"{name:32}{value:9.4g} of {other:<9.4g}{unit:7}{percent:4}%  target {target}%  {word}"
        )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
