"""Asking systemd about units."""

import re
import threading
from collections.abc import Sequence

from provision.agent.process import StepError, output, run

UNITS = "/etc/systemd/system"
# Each request has a thread of its own, so nothing here outlasts one.
_ahead = threading.local()


def show(unit: str) -> dict[str, str]:
    known: dict[str, dict[str, str]] = vars(_ahead).get("units", {})
    return known.get(unit) or next(iter(_show([unit])), {})


def read_ahead(units: Sequence[str]) -> None:
    """Asks about them all at once. The answers serve until the next call."""
    found = _show(units) if units else []
    _ahead.units = dict(zip(units, found, strict=True)) if len(found) == len(units) else {}


def _show(units: Sequence[str]) -> list[dict[str, str]]:
    properties = "LoadState,ActiveState,UnitFileState,NeedDaemonReload"
    blocks = output("systemctl", "show", f"--property={properties}", "--", *units).split("\n\n")
    return [dict(re.findall(r"(?m)^(\w+)=(.*)$", block)) for block in blocks if block]


def is_active(unit: str) -> bool:
    return show(unit).get("ActiveState") in ("active", "reloading")


def forget_failures(*units: str) -> None:
    """A unit that has hit its start limit refuses to start until this is done."""
    output("systemctl", "reset-failed", "--", *units)


def control(verb: str, unit: str) -> None:
    # Only when needed: a reload can take the GPUs away from running containers.
    if show(unit).get("NeedDaemonReload") == "yes":
        run("systemctl", "daemon-reload")
    try:
        run("systemctl", verb, "--", unit)
    except StepError as error:
        journal = output("journalctl", "--no-pager", "--output=cat", "--lines=8", f"--unit={unit}")
        raise StepError("\n  ".join([str(error), *journal.splitlines()])) from None
