"""What a role's `load` may know of the controller's side, before any connection."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROLE_NAME = r"\w[\w.-]*"


@dataclass(frozen=True)
class Peer:
    name: str
    address: str
    # Every role's, by role name.
    settings: Mapping[str, Any]


@dataclass(frozen=True)
class Site:
    host: str
    groups: Sequence[str]
    # Every role's, by role name.
    settings: Mapping[str, Any]
    # The inventory's folder, or the working one without an inventory.
    folder: Path
    # A group's hosts in the inventory's order, whichever of them this run is for.
    members: Callable[[str], Sequence[Peer]]

    def path(self, typed: str) -> Path:
        """A file that a setting names."""
        return self.folder / Path(typed).expanduser()
