import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from provision.agent.backups import back_up
from provision.agent.process import StepError, run
from provision.agent.resources.file import File, announce
from provision.agent.resources.resource import Resource, State

_LARGEST_KEPT = 1 << 20
# People delete a clean-up task once it has run. That must not bring a revoked key or right back.
GRANTS = re.compile(r"/etc/sudoers|.*/\.ssh/|.*authorized_keys")


@dataclass(frozen=True)
class Absence(Resource):
    """Nothing at this path. Withdrawing it puts back a link or a small file, never a folder."""

    # Whether a folder is removed too, with all that it holds.
    folders: bool = False

    kind = "absence"
    shared = True

    @property
    def reverts(self) -> bool:
        return not GRANTS.match(self.name)

    def expected(self) -> State:
        return {"state": "absent"}

    def probe(self) -> State:
        if _is_folder(Path(self.name)):
            return {"state": "a folder"}
        return {"state": "present" if os.path.lexists(self.name) else "absent"}

    def foresee(self) -> str:
        if not _is_folder(Path(self.name)):
            return ""
        self._check_folder()
        count = sum(len(files) for _, _, files in os.walk(self.name))
        return f"the folder is deleted for good, with its files: {count}"

    def fix(self) -> None:
        path = Path(self.name)
        if _is_folder(path):
            self._check_folder()
            run("rm", "--recursive", "--force", "--one-file-system", "--", self.name)
        else:
            if _is_kept(path):
                back_up(path)
            path.unlink()
        announce(self.name)

    def _check_folder(self) -> None:
        if not self.folders:
            raise StepError("it is a folder, whose removal couldn't be undone. Name its files.")
        if Path(self.name).is_mount():
            raise StepError("a file system is mounted there")

    @classmethod
    def snapshot(cls, name: str) -> Any:
        return File.snapshot(name) if Path(name).is_symlink() or _is_kept(Path(name)) else None

    @classmethod
    def restore(cls, name: str, before: Any) -> None:
        if not os.path.lexists(name) and Path(name).parent.is_dir():
            File.restore(name, before)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _is_kept(path: Path) -> bool:
    return path.is_file() and path.stat().st_size <= _LARGEST_KEPT
