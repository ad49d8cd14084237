import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from provision.agent.backups import back_up
from provision.agent.process import StepError
from provision.agent.resources.file import File, announce
from provision.agent.resources.resource import Resource, State


@dataclass(frozen=True)
class Link(Resource):
    """A symbolic link. Only with `force` does it replace a file, or point at nothing."""

    target: str
    force: bool = False

    kind = "link"
    shared = True

    def expected(self) -> State:
        return {"target": self.target}

    def probe(self) -> State:
        path = Path(self.name)
        if path.is_symlink():
            return {"target": os.readlink(path)}  # noqa: PTH115 - a Path drops a trailing slash
        return {"target": "none: it isn't a link"} if path.exists() else {}

    def fix(self) -> None:
        path = Path(self.name)
        if not (self.force or (path.parent / self.target).exists()):
            raise StepError(f"{self.target} doesn't exist. To link to it anyway, set force.")
        if path.exists() and not path.is_symlink():
            if not self.force:
                raise StepError("something that isn't a link is there. To replace it, set force.")
            if path.is_dir():
                path.rmdir()
            back_up(path)
        draft = path.with_name(f".{path.name}.provision~")
        draft.unlink(missing_ok=True)
        draft.symlink_to(self.target)
        draft.replace(path)
        announce(self.name)

    @classmethod
    def snapshot(cls, name: str) -> Any:
        path = Path(name)
        return {} if path.is_dir() and not path.is_symlink() else File.snapshot(name)

    @classmethod
    def restore(cls, name: str, before: Any) -> None:
        # What has taken the link's place since isn't ours to remove.
        if Path(name).is_symlink():
            File.restore(name, before)
