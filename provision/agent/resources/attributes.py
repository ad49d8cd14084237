from dataclasses import dataclass
from pathlib import Path
from typing import Any

from provision.agent.process import StepError
from provision.agent.resources import ownership
from provision.agent.resources.resource import NotKnownYet, Resource, State


@dataclass(frozen=True)
class Attributes(Resource):
    """The mode and owner of a file or folder that something else makes."""

    mode: ownership.Mode = None
    owner: str | None = None
    group: str | None = None

    kind = "attributes"
    shared = True

    def expected(self) -> State:
        return ownership.expected(*self._resolved())

    def probe(self) -> State:
        if not Path(self.name).exists():
            raise NotKnownYet("it doesn't exist")
        return ownership.actual(Path(self.name).stat())

    def fix(self) -> None:
        if not Path(self.name).exists():
            raise StepError("it doesn't exist, and no earlier step made it")
        ownership.give(Path(self.name), *self._resolved())

    def _resolved(self) -> tuple[int, str, str]:
        path = Path(self.name)
        return ownership.resolve(path, self.mode, self.owner, self.group, folder=path.is_dir())

    @classmethod
    def snapshot(cls, name: str) -> Any:
        return ownership.remember(Path(name))

    @classmethod
    def restore(cls, name: str, before: Any) -> None:
        ownership.put_back(Path(name), before)
