"""From the command line and the inventory to one job a host. Every mistake is found here."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

from provision.api import Peer, RoleSettings, Site, checked, doc, parse_duration
from provision.engine import roles
from provision.engine.roles import Role
from provision.errors import BadInput, ProvisionError
from provision.inventory.load import find_inventory
from provision.inventory.model import Host
from provision.inventory.select import select_hosts
from provision.inventory.settings import load_settings
from provision.inventory.target import target_of
from provision.ssh.target import Target


class GeneralSettings(RoleSettings, frozen=True):
    skip_roles: Annotated[tuple[str, ...], doc("Roles that this host doesn't get.")] = ()
    ignore_vars: Annotated[
        tuple[str, ...], doc("Variables that look like ours but are for another tool.")
    ] = ()
    pypi_index: (
        Annotated[
            str,
            doc(
                "A package index to use instead of PyPI.",
                pattern=r"^(https?|file)://\S+$",
                hint="a URL",
                secret=True,
            ),
        ]
        | None
    ) = None
    proxy: (
        Annotated[
            str,
            doc(
                "An HTTP proxy for the node's downloads.",
                pattern=r"^https?://[\w.:@%~!*+=,\[\]-]+/?$",
                hint="such as http://proxy.example.com:3128",
                secret=True,
            ),
        ]
        | None
    ) = None
    no_proxy: Annotated[
        tuple[Annotated[str, doc("", pattern=r"^[\w.:-]+$", hint="a host's name or address")], ...],
        doc("Hosts that the node reaches without provision_proxy."),
    ] = ()
    reboot_timeout: Annotated[str, doc("How long a reboot may take.")] = "20m"
    trial_timeout: Annotated[
        str, doc("How long a trial boot waits for a login before it reboots to the old arguments.")
    ] = "10m"
    command_timeout: Annotated[
        str, doc("How long a command may take. Installs and builds get hours.")
    ] = "5m"

    @property
    def proxy_variables(self) -> dict[str, str]:
        if self.proxy is None:
            return {}
        direct = ",".join(["localhost", "127.0.0.1", "::1", *self.no_proxy])
        return {"http_proxy": self.proxy, "https_proxy": self.proxy, "no_proxy": direct}

    def __post_init__(self) -> None:
        checked("provision_skip_roles", roles.check_names, self.skip_roles)
        checked("provision_reboot_timeout", parse_duration, self.reboot_timeout)
        checked("provision_trial_timeout", parse_duration, self.trial_timeout)
        checked("provision_command_timeout", parse_duration, self.command_timeout)


@dataclass(frozen=True)
class Job:
    target: Target
    in_inventory: bool
    settings: Mapping[str, Any]
    roles: Sequence[Role]
    inputs: Mapping[str, Any] = field(default_factory=dict)
    upgrade: bool = False

    def has_role(self, name: str) -> bool:
        return any(role.name == name for role in self.roles)


def schemas() -> dict[str, type[RoleSettings]]:
    return {
        "provision": GeneralSettings,
        **{role.name: role.settings for role in roles.all_roles()},
    }


def select_jobs(
    pattern: str,
    inventory: Path | None,
    overrides: Sequence[str] = (),
    only: Sequence[str] = (),
    skip: Sequence[str] = (),
    *,
    limit: str | None = None,
    vault_password_file: Path | None = None,
    with_inputs: bool = True,
    upgrade: bool = False,
) -> list[Job]:
    roles.check_names([*only, *skip])

    def select(pattern: str, limit: str | None = None) -> list[Host]:
        return select_hosts(
            pattern, inventory, overrides, limit=limit, vault_password_file=vault_password_file
        )

    @functools.cache
    def members(group: str) -> list[Peer]:
        return [
            Peer(host.name, target_of(host).address, load_settings(host, schemas()))
            for host in select(group)
        ]

    def prepare(host: Host) -> Job:
        job = job_for(host, only, skip)
        site = Site(host.name, host.groups, job.settings, site_folder(inventory), members)
        return replace(job, inputs=_inputs(job, site) if with_inputs else {}, upgrade=upgrade)

    return list(map(prepare, select(pattern, limit)))


def bare_settings(overrides: Sequence[str]) -> Mapping[str, Any]:
    """The defaults and -e alone, as a host outside any inventory has them."""
    (host,) = select_hosts("root@localhost", None, overrides)
    return load_settings(host, schemas())


def site_folder(inventory: Path | None) -> Path:
    path = find_inventory(inventory) or Path()
    return (path if path.is_dir() else path.parent).absolute()


def _inputs(job: Job, site: Site) -> dict[str, object]:
    inputs = {}
    for role in job.roles:
        try:
            inputs[role.name] = role.load(site, job.settings[role.name])
        except ProvisionError as error:
            raise type(error)(f"{site.host}: {role.name}: {error}") from None
    return inputs


def job_for(host: Host, only: Sequence[str] = (), skip: Sequence[str] = ()) -> Job:
    settings: Mapping[str, Any] = load_settings(host, schemas())
    unwanted = {*skip, *settings["provision"].skip_roles}
    chosen = [
        role
        for role in roles.all_roles()
        if role.name not in unwanted and (not only or role.name in only)
    ]
    if set(only) & set(skip):
        raise BadInput(f"--role and --skip both name {', '.join(sorted(set(only) & set(skip)))}")
    return Job(target_of(host), host.in_inventory, settings, chosen)
