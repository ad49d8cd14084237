"""Finding roles, and loading them by path."""

import functools
import importlib
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from provision.api import Item, Node, RoleSettings, Site
from provision.api.node import DATA
from provision.errors import BadInput, did_you_mean

_ORDER = (
    "base",
    "hardening",
    "storage",
    "nvidia",
    "cuda",
    "tuning",
    "nccl",
    "pytorch",
    "cluster",
    "vllm",
    "tensorrt",
    "tunnel",
    "burnin",
)
FOLDER = DATA / "roles"
ORDER = tuple(name for name in _ORDER if (FOLDER / name / "role.py").exists())
# Roles are imported under this name, so that a role's files can import each other.
NAMESPACE = "provision_roles"


@dataclass(frozen=True)
class Role:
    name: str
    summary: str
    settings: type[RoleSettings]
    resources: Callable[[Node, Any], Iterator[Item]]
    # Reads the role's inputs on the controller, before any connection.
    load: Callable[[Site, Any], object] = lambda site, settings: None
    # Commands that change nothing, whose output the role needs among the facts.
    readings: Callable[[Any], Mapping[str, Sequence[str]]] = lambda settings: {}

    @property
    def checks(self) -> Path:
        return FOLDER / self.name / "checks.py"


def import_from_role(role: str, module: str) -> types.ModuleType:
    if NAMESPACE not in sys.modules:
        namespace = types.ModuleType(NAMESPACE)
        namespace.__path__ = [str(FOLDER)]
        sys.modules[NAMESPACE] = namespace
    return importlib.import_module(f"{NAMESPACE}.{role}.{module}")


@functools.cache
def load_role(name: str) -> Role:
    check_names([name])
    module = import_from_role(name, "role")
    summary = (module.__doc__ or "").partition("\n")[0]
    hooks = {hook: getattr(module, hook) for hook in ("load", "readings") if hasattr(module, hook)}
    return Role(name, summary, module.Settings, module.resources, **hooks)


def all_roles() -> list[Role]:
    return [load_role(name) for name in ORDER]


def check_names(names: Iterable[str]) -> None:
    for name in names:
        if name not in ORDER:
            raise BadInput(f'there is no role "{name}".{did_you_mean(name, ORDER)}')
