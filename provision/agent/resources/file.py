import contextlib
import stat
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from provision.agent import apt, disk, systemd
from provision.agent.backups import back_up
from provision.agent.process import StepError, run
from provision.agent.resources import ownership
from provision.agent.resources.resource import Resource, State


@dataclass(frozen=True)
class File(Resource):
    """A text file.

    `validate` is a command that may refuse the new file. It gets its path for %s, or else last.
    """

    content: str = field(repr=False)
    mode: ownership.Mode = 0o644
    owner: str | None = "root"
    group: str | None = "root"
    secret: bool = False
    validate: Sequence[str] = ()
    # If not, it is only a first version: what is there stays, also when this is withdrawn.
    overwrite: bool = True

    kind = "file"

    @property
    def reverts(self) -> bool:
        return self.overwrite

    def expected(self) -> State:
        path = Path(self.name)
        if not self.overwrite and path.exists():
            return {}
        wanted = ownership.resolve(path, self.mode, self.owner, self.group)
        return {"content": self.content, **ownership.expected(*wanted)}

    def probe(self) -> State:
        content = disk.read(self.name)
        if content is None:
            if Path(self.name).is_dir():
                raise StepError("a folder is there. Name the file in it.")
            return {}
        return {"content": content, **ownership.actual(Path(self.name).stat())}

    def shown(self, name: str, actual: str | None, expected: str | None) -> list[str | None]:
        if self.secret and name == "content":
            return [actual and "(the old secret)\n", "(a secret)\n"]
        return [actual, expected]

    def fix(self) -> None:
        path = Path(self.name)
        mode, owner, group = ownership.resolve(path, self.mode, self.owner, self.group)
        disk.write(path, self.content, mode, ownership.ids(owner, group), self._before_replacing)
        announce(self.name)

    def _before_replacing(self, draft: Path) -> None:
        if any("%s" in word for word in self.validate):
            run(*(word.replace("%s", str(draft)) for word in self.validate))
        elif self.validate:
            run(*self.validate, str(draft))
        back_up(Path(self.name))

    @classmethod
    def snapshot(cls, name: str) -> Any:
        path = Path(name)
        if path.is_symlink():
            return {"link": str(path.readlink())}
        if not path.exists():
            return {}
        status = path.stat()
        return {
            "content": disk.read(path),
            "mode": stat.S_IMODE(status.st_mode),
            "owner": [status.st_uid, status.st_gid],
        }

    @classmethod
    def restore(cls, name: str, before: Any) -> None:
        path = Path(name)
        # The guard must be able to undo a change on a full disk.
        with contextlib.suppress(OSError):
            back_up(path)
        if "content" in before:
            disk.write(path, before["content"], before["mode"], tuple(before["owner"]))
        else:
            path.unlink(missing_ok=True)
            if "link" in before:
                path.symlink_to(before["link"])
        announce(name)


def announce(path: str) -> None:
    """Tell the programs that cache what is in this folder."""
    if path.startswith(f"{systemd.UNITS}/"):
        run("systemctl", "daemon-reload")
    elif path.startswith("/etc/apt/sources.list"):
        apt.sources_changed()
