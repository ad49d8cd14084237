"""What a site's role changes under the guard, since it could shut the user out."""

import re
from collections.abc import Collection, Sequence

from provision.agent.resources.apt_repository import AptRepository
from provision.agent.resources.attributes import Attributes
from provision.agent.resources.command import Command
from provision.agent.resources.directory import Directory
from provision.agent.resources.group import Group
from provision.agent.resources.handler import Handler
from provision.agent.resources.membership import Membership
from provision.agent.resources.packages import Packages
from provision.agent.resources.resource import Resource
from provision.agent.resources.service import Service
from provision.agent.resources.sshd import Sshd
from provision.agent.resources.unit import Unit
from provision.agent.resources.user import User
from provision.errors import ProvisionError

_PATHS = re.compile(
    r"/etc/(ssh/|sudoers|pam\.d/|security/|netplan/|network/|systemd/network/|NetworkManager/"
    r"|(passwd|shadow|group|nsswitch\.conf|hosts\.allow|hosts\.deny|nologin|nftables\.conf)/$"
    r"|ufw/|iptables/|default/(ssh|ufw)/|systemd/system/sshd?\.)|.*/\.ssh/|/(root|home/[^/]+)/$"
    r"|/proc/sys/net/ipv[46]/conf/(all|default)/(disable_ipv6|rp_filter)/$"
)
_FIREWALLS = r"nftables|ufw|firewalld|netfilter-persistent"
_UNITS = re.compile(rf"(sshd?|systemd-networkd|networking|NetworkManager|{_FIREWALLS})(\.\w+)?")
# These are read only at a start, so a login proves nothing about them until there has been one.
_OF_SSHD = re.compile(r"/etc/(ssh/sshd_config(\.d/|$)|default/ssh$|systemd/system/sshd?\.)")
_OF_THE_NETWORK = re.compile(
    r"/etc/(netplan/.*\.yaml$|systemd/network/|network/interfaces(\.d/|$)|nftables\.conf$"
    r"|NetworkManager/system-connections/|iptables/rules\.v[46]$|ufw/.*\.(rules|conf)$"
    r"|default/ufw$)"
)
_APT_SOURCES = ("/etc/apt/sources.list", "/etc/apt/preferences")
# What a guarded step may rely on an earlier one for.
_GROUNDWORK = (Packages, Group, User, Membership)
_REACTIONS = (Handler, Command, Sshd)


def controls_access(path: str) -> bool:
    return bool(_PATHS.match(f"{path}/"))


def sshd_restart(role: str, resources: Sequence[Resource]) -> list[Sshd]:
    """Whether or not they notify one: a role's own handler may not reach sshd's socket."""
    files = _contents_under(_OF_SSHD, resources)
    return [Sshd(f"sshd for {role}", {}, restart_on=files)] if files else []


def refuse_unprovable(resources: Sequence[Resource]) -> None:
    """What would first take effect at a boot, long after the guard has gone."""
    for file in _contents_under(_OF_THE_NETWORK, resources):
        loaders = (r for r in resources if isinstance(r, Command) or _is_risky(r, ()))
        if not any(file in loader.triggers() for loader in loaders):
            raise ProvisionError(
                f"{file.name} would take effect only at the next boot, and nothing would undo it "
                'if it shut you out. Have it notify a handler that loads it, as "netplan apply" '
                "or a restart of its service does."
            )
    units = [r for r in resources if isinstance(r, Unit)]
    at_boot = {r.name for r in resources if isinstance(r, Service)}
    at_boot |= {unit.name for unit in units if unit.enabled}
    for unit in units:
        is_off = unit.enabled is False or unit.masked
        if is_off and _is_sshd(unit.name) and not any(map(_is_sshd, at_boot - {unit.name})):
            raise ProvisionError(
                f"without {unit.name}, nothing may start sshd at the next boot. "
                "Have the role enable the other of ssh and ssh.socket."
            )
        if unit.enabled and not unit.running and re.fullmatch(_FIREWALLS, unit.name):
            raise ProvisionError(
                f"{unit.name} would first start at the next boot, and nothing would undo it if it "
                "shut you out. Have the role start it too."
            )


def _is_sshd(unit: str) -> bool:
    return bool(re.fullmatch(r"sshd?(\.service|\.socket)?", unit))


def _contents_under(paths: re.Pattern[str], resources: Sequence[Resource]) -> list[Resource]:
    found = (resource for resource in resources if paths.match(resource.name))
    return [resource for resource in found if not isinstance(resource, Directory | Attributes)]


def guarded_keys(resources: Sequence[Resource], accounts: Collection[str]) -> set[str]:
    """`accounts` are those that provision logs in with."""
    keys = {resource.key for resource in resources if _is_risky(resource, accounts)}
    if not keys:
        return keys
    # A login proves nothing until the change has taken effect, so both go in one batch.
    for resource in resources:
        triggers = {trigger.key for trigger in resource.triggers()}
        if resource.key in keys or (isinstance(resource, Command) and triggers & keys):
            keys |= {resource.key, *triggers}
    risky = [r for r in resources if r.key in keys and not isinstance(r, _REACTIONS)]
    has_own_source = False
    for resource in resources[: resources.index(risky[-1])] if risky else ():
        has_own_source |= isinstance(resource, AptRepository)
        has_own_source |= resource.name.startswith(_APT_SOURCES)
        if has_own_source and isinstance(resource, Packages):
            continue  # it can't be installed ahead of its repository
        holds_one = isinstance(resource, Directory) and any(
            other.name.startswith(f"{resource.name}/") for other in risky
        )
        if holds_one or isinstance(resource, _GROUNDWORK):
            keys.add(resource.key)
    return keys


def _is_risky(resource: Resource, accounts: Collection[str]) -> bool:
    if isinstance(resource, Sshd):
        return True
    if isinstance(resource, Handler):
        return bool(_UNITS.fullmatch(resource.unit))
    if isinstance(resource, Service | Unit):
        return bool(_UNITS.fullmatch(resource.name))
    if isinstance(resource, User | Membership):
        return resource.name.partition(" ")[0] in accounts
    return controls_access(resource.name)
