from dataclasses import dataclass
from pathlib import Path
from typing import Any

from provision.agent.resources import ownership
from provision.agent.resources.resource import Resource, State


@dataclass(frozen=True)
class Directory(Resource):
    """A folder. It may hold data, so withdrawing it leaves it."""

    mode: ownership.Mode = 0o755
    owner: str | None = "root"
    group: str | None = "root"
    # The mode, owner and group of the parents that have to be made.
    parents: tuple[ownership.Mode, str | None, str | None] = (None, None, None)
    # Whether one that is there already keeps its mode and owner.
    only_new: bool = False

    kind = "directory"
    shared = True

    @property
    def reverts(self) -> bool:
        return False

    def expected(self) -> State:
        if self.only_new and Path(self.name).is_dir():
            return {}
        own = (self.mode, self.owner, self.group)
        return ownership.expected(*ownership.resolve(Path(self.name), *own, folder=True))

    def probe(self) -> State:
        path = Path(self.name)
        return ownership.actual(path.stat()) if path.is_dir() else {}

    def fix(self) -> None:
        path = Path(self.name)
        for parent in reversed(path.parents):
            if not parent.exists():
                _make(parent, *self.parents)
        _make(path, self.mode, self.owner, self.group)

    @classmethod
    def snapshot(cls, name: str) -> Any:
        return ownership.remember(Path(name))

    @classmethod
    def restore(cls, name: str, before: Any) -> None:
        ownership.put_back(Path(name), before)


def _make(path: Path, mode: ownership.Mode, owner: str | None, group: str | None) -> None:
    mode, owner, group = ownership.resolve(path, mode, owner, group, folder=True)
    path.mkdir(mode, exist_ok=True)
    ownership.give(path, mode, owner, group)
