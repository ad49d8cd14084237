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
    # Whether the parents that have to be made get the same mode and owner.
    parents_alike: bool = False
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
        return ownership.expected(*self._resolved(Path(self.name)))

    def probe(self) -> State:
        path = Path(self.name)
        return ownership.actual(path.stat()) if path.is_dir() else {}

    def fix(self) -> None:
        path = Path(self.name)
        missing = [parent for parent in path.parents if self.parents_alike and not parent.exists()]
        for folder in (*reversed(missing), path):
            mode, owner, group = self._resolved(folder)
            folder.mkdir(mode, parents=True, exist_ok=True)
            ownership.give(folder, mode, owner, group)

    def _resolved(self, path: Path) -> tuple[int, str, str]:
        return ownership.resolve(path, self.mode, self.owner, self.group, folder=True)

    @classmethod
    def snapshot(cls, name: str) -> Any:
        return ownership.remember(Path(name))

    @classmethod
    def restore(cls, name: str, before: Any) -> None:
        ownership.put_back(Path(name), before)
