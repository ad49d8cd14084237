"""Asking systemd about units."""

import contextlib
import functools
import re
import threading
from collections.abc import Iterator, Sequence

from provision.agent import unit_aliases
from provision.agent.process import StepError, output, run
from provision.nodelib import systemd

UNITS = "/etc/systemd/system"
_PROPERTIES = "Id,LoadState,ActiveState,SubState,UnitFileState"
_ACTIVITIES = {"active": "running", "reloading": "running", "activating": "starting"}
# With these, enabling a unit changes what systemd does straight away, and not only at boot.
_ACTS_AT_ONCE = re.compile(r"(?m)^\s*(Alias|Also|StopWhenUnneeded)\s*=")
# Each request has a thread of its own, so nothing here outlasts one.
_request = threading.local()
property_of = functools.partial(systemd.property_of, output=output)


def show(unit: str) -> dict[str, str]:
    unit = unit_aliases.resolve(unit)
    cached: dict[str, dict[str, str]] = vars(_request).get("units", {})
    state = cached.get(unit) or next(iter(systemd.show(_PROPERTIES, [unit], output)), {})
    at_boot = state.get("UnitFileState")
    # Only the disk has the state of an init script, or of any unit while a reload is due.
    if at_boot == "generated" or (at_boot and vars(_request).get("reload_is_due")):
        on_disk = output("systemctl", "is-enabled", "--", state["Id"]).strip()
        state["UnitFileState"] = on_disk or at_boot
    return state


def read_ahead(units: Sequence[str]) -> None:
    """Ask about all the units at once, and cache the answers for `show` until the next call."""
    states = systemd.show(_PROPERTIES, units, output)
    _request.units = dict(zip(units, states, strict=True)) if len(states) == len(units) else {}


def activity(shown: dict[str, str]) -> str:
    """Return "running", "starting" or "stopped", from what `show` says of a unit."""
    # Between a crash and its restart, a unit is "activating" with no process.
    if shown.get("SubState", "").startswith("auto-restart"):
        return "stopped"
    return _ACTIVITIES.get(shown.get("ActiveState", ""), "stopped")


def is_active(unit: str) -> bool:
    return activity(show(unit)) == "running"


def is_stopped(unit: str) -> bool:
    """One that is starting isn't, and may have read its settings already."""
    return activity(show(unit)) == "stopped"


def forget_failures(*units: str) -> None:
    """Run reset-failed, without which a unit that has hit its start limit won't start."""
    output("systemctl", "reset-failed", "--", *map(unit_aliases.resolve, units))


def reload() -> None:
    unit_aliases.postpone_risky_ones()
    run("systemctl", "daemon-reload")
    _request.reload_is_due = False


@contextlib.contextmanager
def merged_reloads() -> Iterator[None]:
    """Reload once at the end, for all the units that `enable` has enabled."""
    _request.merges_reloads = True
    try:
        yield
    finally:
        _request.merges_reloads = False
        if vars(_request).get("reload_is_due"):
            reload()


def enable(unit: str) -> None:
    """Enable a unit that is about to be started, so that no other unit has to pull it in."""
    merges = vars(_request).get("merges_reloads")
    if not merges or _ACTS_AT_ONCE.search(output("systemctl", "cat", "--", unit)):
        return control("enable", unit)
    _request.reload_is_due = True
    # Unlike --no-reload, this doesn't make systemd call every unit out of date.
    offline = {"SYSTEMCTL_INSTALL_CLIENT_SIDE": "1"}
    return run("systemctl", "enable", "--", unit, environment=offline)


def control(verb: str, unit: str, *, wait: bool = True) -> None:
    unit = unit_aliases.resolve(unit)
    # Only when needed: a reload can take the GPUs away from running containers.
    if property_of(unit, "NeedDaemonReload") == "yes":
        reload()
    # These change aliases, which only our own reload takes care of.
    options = ["--no-reload"] if verb in ("enable", "disable", "mask", "unmask") else []
    try:
        run("systemctl", verb, *options, *([] if wait else ["--no-block"]), "--", unit)
    except StepError as error:
        journal = output("journalctl", "--no-pager", "--output=cat", "--lines=8", f"--unit={unit}")
        lines = [str(error), *journal.splitlines(), *unit_aliases.explain(str(error))]
        raise StepError("\n  ".join(lines)) from None
    finally:
        if options:
            reload()
