"""Asking systemd about units."""

import contextlib
import functools
import os
import re
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from provision.agent.process import StepError, output, run, say
from provision.nodelib import systemd

UNITS = "/etc/systemd/system"
# What is here overrides UNITS until the next boot.
_OVERRIDES = Path("/run/systemd/system.control")
_PROPERTIES = "Id,LoadState,ActiveState,UnitFileState"
# With these, enabling a unit changes what systemd does straight away, and not only at boot.
_ACTS_AT_ONCE = re.compile(r"(?m)^\s*(Alias|Also|StopWhenUnneeded)\s*=")
# Each request has a thread of its own, so nothing here outlasts one.
_request = threading.local()
property_of = functools.partial(systemd.property_of, output=output)


def show(unit: str) -> dict[str, str]:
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


def is_active(unit: str) -> bool:
    return show(unit).get("ActiveState") in ("active", "reloading")


def forget_failures(*units: str) -> None:
    """Run reset-failed, without which a unit that has hit its start limit won't start."""
    output("systemctl", "reset-failed", "--", *units)


def reload() -> None:
    _postpone_aliases()
    run("systemctl", "daemon-reload")
    _request.reload_is_due = False


def _postpone_aliases() -> None:
    """Mask until the next boot each new alias of a running unit whose name systemd has loaded.

    A reload could give the unit the dead state of that name. systemd would then lose its process,
    and crash when that ends (systemd's issue 38817).
    """
    aliases = dict(_aliases())
    if not aliases:
        return
    # An alias that is in effect isn't listed, since it is no unit of its own.
    loaded = output("systemctl", "list-units", "--all", "--plain", "--no-legend", "--", *aliases)
    for alias in aliases.keys() & {line.split()[0] for line in loaded.splitlines()}:
        mask = _OVERRIDES / alias
        if property_of(aliases[alias], "ActiveState") in ("inactive", "failed"):
            mask.unlink(missing_ok=True)
        elif not mask.is_symlink():
            say(f"{aliases[alias]} is running, so it gets the name {alias} at the next boot")
            _OVERRIDES.mkdir(exist_ok=True)
            mask.symlink_to(os.devnull)


def _aliases() -> Iterator[tuple[str, str]]:
    """Yield each alias, with its unit."""
    for link in filter(Path.is_symlink, Path(UNITS).glob("*")):
        instance = link.stem.partition("@")[2]
        unit = link.readlink().name.replace("@.", f"@{instance}.")
        if unit != link.name and unit.endswith(link.suffix):
            yield link.name, unit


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


def control(verb: str, unit: str) -> None:
    # Only when needed: a reload can take the GPUs away from running containers.
    if property_of(unit, "NeedDaemonReload") == "yes":
        reload()
    # Enabling adds aliases, which only our own reload takes care of.
    options = ["--no-reload"] if verb == "enable" else []
    try:
        run("systemctl", verb, *options, "--", unit)
    except StepError as error:
        journal = output("journalctl", "--no-pager", "--output=cat", "--lines=8", f"--unit={unit}")
        raise StepError("\n  ".join([str(error), *journal.splitlines()])) from None
    finally:
        if options:
            reload()
