"""Whether the next boot will start sshd and the network, which a login now doesn't prove."""

import os
from collections.abc import Collection
from pathlib import Path

from provision.agent import systemd
from provision.agent.process import run

ROOT = Path("/")
_SSHD = {"ssh.service", "ssh.socket"}
_NETWORK = {"systemd-networkd.service", "NetworkManager.service", "networking.service"}
# netplan starts networkd through a generator.
_FOLDERS = ("etc/systemd/system", "usr/lib/systemd/system", "run/systemd/generator*")


def wanted() -> set[str]:
    """Return the units that targets link to. "systemctl is-enabled" would accept a mere alias."""
    links = (link for folder in _FOLDERS for link in ROOT.glob(f"{folder}/*.target.*/*"))
    units = {link.name for link in links} & (_SSHD | _NETWORK)
    masked = {unit for unit in _SSHD | _NETWORK if _is_masked(unit)}
    # The socket only starts the service.
    return units - masked - (_SSHD if "ssh.service" in masked else set())


def lost(before: set[str]) -> dict[str, list[str]]:
    """Return each need that no unit would meet any more, with the units that met it `before`."""
    now = wanted()
    # A network manager that has never run may have no configuration.
    now -= {unit for unit in (now - before) & _NETWORK if not systemd.is_active(unit)}
    needs = {"sshd": _SSHD, "the network": _NETWORK}
    return {
        need: sorted(before & units)
        for need, units in needs.items()
        if before & units and not now & units
    }


def enable(units: Collection[str]) -> None:
    masks = {*units, *(["ssh.service"] if "ssh.socket" in units else [])}
    run("systemctl", "unmask", "--", *sorted(masks))
    for unit in units:
        systemd.control("enable", unit)


def _is_masked(unit: str) -> bool:
    return os.path.realpath(ROOT / _FOLDERS[0] / unit) == os.devnull
