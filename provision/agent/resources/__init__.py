"""The kinds of resource, and their form on the wire."""

import functools
import importlib
from typing import Any

from provision.agent.resources.account import Account
from provision.agent.resources.apt_components import AptComponents
from provision.agent.resources.apt_repository import AptRepository
from provision.agent.resources.audit_rules import AuditRules
from provision.agent.resources.authorized_key import AuthorizedKey
from provision.agent.resources.command import Command
from provision.agent.resources.directory import Directory
from provision.agent.resources.dpkg import PackageDatabase
from provision.agent.resources.environment_draft import EnvironmentDraft
from provision.agent.resources.file import File
from provision.agent.resources.firewall import Firewall
from provision.agent.resources.first_password import FirstPassword
from provision.agent.resources.kernel_arguments import KernelArguments
from provision.agent.resources.kernel_module import KernelModule
from provision.agent.resources.kernel_value import KernelValue
from provision.agent.resources.membership import Membership
from provision.agent.resources.nvidia_driver import NvidiaDriver
from provision.agent.resources.packages import Packages
from provision.agent.resources.pam_module import PamModule
from provision.agent.resources.persistence_mode import PersistenceMode
from provision.agent.resources.program import Program
from provision.agent.resources.python_environment import PythonEnvironment
from provision.agent.resources.resource import Resource
from provision.agent.resources.service import Service
from provision.agent.resources.sshd import Sshd
from provision.agent.resources.timezone import Timezone
from provision.agent.resources.ufw_rule import UfwRule
from provision.agent.resources.upload import Upload

__all__ = [
    "Account",
    "AptComponents",
    "AptRepository",
    "AuditRules",
    "AuthorizedKey",
    "Command",
    "Directory",
    "EnvironmentDraft",
    "File",
    "Firewall",
    "FirstPassword",
    "KernelArguments",
    "KernelModule",
    "KernelValue",
    "Membership",
    "NvidiaDriver",
    "PackageDatabase",
    "Packages",
    "PamModule",
    "PersistenceMode",
    "Program",
    "PythonEnvironment",
    "Resource",
    "Service",
    "Sshd",
    "Timezone",
    "UfwRule",
    "Upload",
]


@functools.cache
def _kind_named(kind: str) -> type[Resource]:
    """One that isn't imported above is in the file that is named after it."""
    if kind not in (found.kind for found in Resource.__subclasses__()):
        importlib.import_module(f"{__name__}.{kind.replace('-', '_')}")
    return next(found for found in Resource.__subclasses__() if found.kind == kind)


def from_wire(wire: dict[str, Any]) -> Resource:
    fields = {name: value for name, value in wire.items() if name != "kind"}
    return _kind_named(wire["kind"])(**fields)


def kind_of(key: str) -> tuple[type[Resource], str]:
    kind, _, name = key.partition(":")
    return _kind_named(kind), name


def subject_of(key: str) -> str:
    """A key as it reads in a sentence."""
    kind, _, name = key.partition(":")
    words = kind.replace("-", " ")
    return words if name == words else f"{words} {name}"
