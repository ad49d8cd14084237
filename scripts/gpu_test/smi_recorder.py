"""Takes nvidia-smi's place: runs the real one, records its answer, and refuses to change a card.

Usage: python3 smi_recorder.py REAL ARGUMENT...
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

RECORDS = "nvidia-smi.jsonl"
# By subcommand, since -e and -c read under one and set under another.
_READING = {
    "": {
        *("-L", "--list-gpus", "-q", "--query", "-x", "--xml-format", "-d", "--display"),
        *("-i", "--id", "--format", "--version"),
    },
    "topo": {"-m", "--matrix", "-p2p"},
    "nvlink": {"-i", "--id", "-s", "--status", "-e", "--errorcounters"},
    "dmon": {"-i", "-c", "-d", "-s"},
}


def only_reads(arguments: list[str]) -> bool:
    command = arguments[0] if arguments and not arguments[0].startswith("-") else ""
    options = (word.partition("=")[0] for word in arguments if word.startswith("-"))
    return command in _READING and all(
        option in _READING[command] or option.startswith(("--query-", "--help"))
        for option in options
    )


def main(real: str, arguments: list[str]) -> int:
    if not only_reads(arguments):
        sys.exit(f"test-gpu: nvidia-smi {' '.join(arguments)} was not run: it may change a card.")
    began = time.time()
    done = subprocess.run([real, *arguments], capture_output=True)
    record = {
        "time": round(began, 3),
        "seconds": round(time.time() - began, 3),
        "arguments": arguments,
        "status": done.returncode,
        "stdout": done.stdout.decode(errors="replace"),
        "stderr": done.stderr.decode(errors="replace"),
    }
    # One unbuffered write, since several may be appending at once.
    with Path(os.environ["GPU_TEST_RECORDS"], RECORDS).open("ab", buffering=0) as records:
        records.write(json.dumps(record).encode() + b"\n")
    sys.stdout.buffer.write(done.stdout)
    sys.stderr.buffer.write(done.stderr)
    return done.returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
