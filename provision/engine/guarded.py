"""What a site's role changes under the guard, since it could shut the user out."""

import re
from collections.abc import Collection, Sequence

from provision.agent.resources.command import Command
from provision.agent.resources.directory import Directory
from provision.agent.resources.group import Group
from provision.agent.resources.handler import Handler
from provision.agent.resources.membership import Membership
from provision.agent.resources.packages import Packages
from provision.agent.resources.resource import Resource
from provision.agent.resources.service import Service
from provision.agent.resources.unit import Unit
from provision.agent.resources.user import User

_PATHS = re.compile(
    r"/etc/(ssh/|sudoers|pam\.d/|security/|netplan/|network/|systemd/network/|NetworkManager/"
    r"|(passwd|shadow|group|nsswitch\.conf|hosts\.allow|hosts\.deny|nologin|nftables\.conf)/$"
    r"|ufw/|default/ssh/|systemd/system/sshd?\.)|.*/\.ssh/|/(root|home/[^/]+)/$"
)
_UNITS = re.compile(
    r"(sshd?|systemd-networkd|networking|NetworkManager|nftables|ufw|firewalld)(\.\w+)?"
)
# What a guarded step may rely on an earlier one for.
_GROUNDWORK = (Packages, Group, User, Membership)


def controls_access(path: str) -> bool:
    return bool(_PATHS.match(f"{path}/"))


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
    risky = [r for r in resources if r.key in keys and not isinstance(r, Handler | Command)]
    for resource in resources[: resources.index(risky[-1])] if risky else ():
        holds_one = isinstance(resource, Directory) and any(
            other.name.startswith(f"{resource.name}/") for other in risky
        )
        if holds_one or isinstance(resource, _GROUNDWORK):
            keys.add(resource.key)
    return keys


def _is_risky(resource: Resource, accounts: Collection[str]) -> bool:
    if isinstance(resource, Handler):
        return bool(_UNITS.fullmatch(resource.unit))
    if isinstance(resource, Service | Unit):
        return bool(_UNITS.fullmatch(resource.name))
    if isinstance(resource, User | Membership):
        return resource.name.partition(" ")[0] in accounts
    return controls_access(resource.name)
