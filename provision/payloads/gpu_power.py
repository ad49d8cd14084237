"""Gives each card the power limit and clock lock that /etc/provision/power.json asks for.

Usage: python3 gpu_power.py
What an earlier run set, and the file no longer asks for, goes back to the card's default.
Rules are matched at each run, so a card that was added or swapped is limited from its first boot.
"""

import json
import re
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

RULES = Path("/etc/provision/power.json")
# What has been set since this boot. The driver can't be asked for a clock lock.
RECORD = Path("/run/provision-power.json")
_FIELDS = "uuid,pci.bus_id,power.default_limit,power.min_limit,power.max_limit,name"
_ADDRESS = r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{2}:[0-9a-f]{2})(?:\.0)?"
_DRIVER_SECONDS = 60


class Refused(Exception):
    pass


def closeness(selector: str, uuid: str, address: str, name: str) -> int:
    """0 unless it names this card. A UUID beats an address, a model, and "all", in that order."""
    typed = selector.strip().lower()
    if typed == "all":
        return 1
    if typed.startswith("gpu-"):
        return 1000 if typed == uuid.lower() else 0
    if place := _place(typed):
        return 999 if place == _place(address.lower()) else 0
    # Whole words, so that P4 isn't a P40. "3090 Ti" is closer to that card than "3090" is.
    wanted, words = _model_words(typed), _model_words(name.lower())
    return 1 + len(wanted) if wanted and wanted <= words else 0


def value_for(rules: Any, uuid: str, address: str, name: str) -> Any:
    """`rules` is one value for every card, or values by selector."""
    if not isinstance(rules, Mapping):
        return rules
    ranks = {selector: closeness(selector, uuid, address, name) for selector in rules}
    return rules[max(ranks, key=ranks.__getitem__)] if any(ranks.values()) else None


def _place(text: str) -> tuple[int, str] | None:
    found = re.fullmatch(_ADDRESS, text)
    return (int(found[1] or "0", 16), found[2]) if found else None


def _model_words(text: str) -> set[str]:
    text = re.sub(r"nvidia|geforce|tesla|[rg]tx", " ", text)
    return set(re.findall(r"[a-z0-9]+", re.sub(r"(?<=\d)(ti|super)\b", r" \1", text)))


def _smi(*arguments: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        ["nvidia-smi", *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def _cards() -> list[list[str]]:
    """At boot the driver may still be loading. One lost card doesn't hide the others."""
    deadline = time.monotonic() + _DRIVER_SECONDS
    while True:
        said = _smi(f"--query-gpu={_FIELDS}", "--format=csv,noheader,nounits").stdout
        if rows := [line.split(", ", 5) for line in said.splitlines() if line.startswith("GPU-")]:
            return rows
        if time.monotonic() > deadline:
            sys.exit(f"the driver sees no card: {said.strip()}")
        time.sleep(2)


def _set(uuid: str, option: str) -> None:
    done = _smi(f"--id={uuid}", option)
    # It calls an unsupported operation a warning, and exits 0.
    if done.returncode or "not supported" in done.stdout.lower():
        raise Refused(f"{option}: {' '.join(done.stdout.split())}")


def _limit(card: list[str], watts: int | None, record: dict[str, Any]) -> None:
    uuid, _, default, least, most, _ = card
    if watts is None:
        _set(uuid, f"--power-limit={default}")
        del record[uuid]
        return
    try:
        nearest = min(max(watts, float(least)), float(most))
    except ValueError:
        raise Refused("it has no power limit to set") from None
    _set(uuid, f"--power-limit={nearest:g}")
    record[uuid] = nearest
    if nearest != watts:
        raise Refused(f"it can't take {watts} W, and got {nearest:g} W")


def _lock(card: list[str], clocks: str | None, record: dict[str, Any]) -> None:
    uuid = card[0]
    if clocks is None:
        _set(uuid, "--reset-gpu-clocks")
        del record[uuid]
    else:
        _set(uuid, f"--lock-gpu-clocks={clocks}")
        record[uuid] = clocks


def _load(path: Path) -> Any:
    return json.loads(path.read_text()) if path.exists() else {}


def main() -> str | None:
    rules, record = _load(RULES), _load(RECORD)
    problems = []
    for card in _cards():
        uuid, address, *_, name = card
        for kind, change in (("limits", _limit), ("locks", _lock)):
            wanted = value_for(rules.get(kind), uuid, address, name)
            if wanted is None and uuid not in record.get(kind, {}):
                continue
            try:
                # Without it, the driver forgets both whenever the card is idle.
                _set(uuid, "--persistence-mode=1")
                change(card, wanted, record.setdefault(kind, {}))
            except Refused as error:
                problems.append(f"{address} ({name}): {error}")
    RECORD.write_text(json.dumps(record))
    return "\n".join(problems) or None


if __name__ == "__main__":
    sys.exit(main())
