"""What passes between the controller and a check worker, besides results."""

from dataclasses import dataclass
from typing import Any

from provision.api import Facts, Login


@dataclass(frozen=True)
class Assignment:
    name: str
    facts: Facts
    login: Login | None
    settings: dict[str, Any]
    inputs: dict[str, Any]
    roles: list[str]
    deep: bool
    reboot_owed: bool


@dataclass(frozen=True)
class RunCommand:
    command: str
