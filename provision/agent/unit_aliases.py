"""Aliases that must wait for the next boot.

When a running unit gains an alias whose name systemd has loaded, as it has if another unit mentions
it, a reload may give the unit the dead state of that name. systemd then loses its process, and
crashes when that ends (systemd's issue 38817). So such a name stays masked until the next boot.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from provision.agent.process import output
from provision.nodelib import systemd

_ALIASES = Path("/etc/systemd/system")
# What is here overrides the aliases, and a reboot empties it.
_MASKS = Path("/run/systemd/system.control")


def postpone_risky_ones() -> None:
    """Call this before each reload."""
    units = _units()
    # An alias that is in effect isn't listed, since it is no unit of its own.
    listing = ("systemctl", "list-units", "--all", "--plain", "--no-legend", "--", *units)
    loaded = units.keys() & output(*listing).split() if units else set()
    risky = {alias for alias in loaded if _has_processes(units[alias])}
    for alias in _masked() - risky:
        (_MASKS / alias).unlink()
    for alias in risky - _masked():
        _MASKS.mkdir(exist_ok=True)
        (_MASKS / alias).symlink_to(os.devnull)


def resolve(name: str) -> str:
    """Return the unit that a postponed alias stands for, and any other name as it is."""
    for alias in _masked() & {name, f"{name}.service"}:
        return _units().get(alias, name)
    return name


def explain(error: str) -> Iterator[str]:
    for alias in _masked() & set(error.split()):
        unit = resolve(alias)
        yield f"{unit} was running when it got the alias {alias}, which works after a reboot."


def _units() -> dict[str, str]:
    """Return each alias's unit."""
    units = {}
    for link in filter(Path.is_symlink, _ALIASES.glob("*")):
        instance = link.stem.partition("@")[2]
        unit = link.readlink().name.replace("@.", f"@{instance}.")
        if unit != link.name and unit.endswith(link.suffix):
            units[link.name] = unit
    return units


def _masked() -> set[str]:
    return {path.name for path in _MASKS.glob("*") if path.is_symlink()}


def _has_processes(unit: str) -> bool:
    return systemd.property_of(unit, "ActiveState", output=output) not in ("inactive", "failed")
