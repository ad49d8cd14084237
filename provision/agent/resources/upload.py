import hashlib
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from provision.agent import disk
from provision.agent.backups import back_up
from provision.agent.process import StepError
from provision.agent.resources import ownership
from provision.agent.resources.resource import Resource, State

_INCOMING = disk.STATE / "incoming"


@dataclass(frozen=True)
class Upload(Resource):
    """A file of any size and kind, from `source` on the controller. It is sent only if it differs.

    It may be somebody's only copy, so withdrawing it leaves it.
    """

    source: str
    sha256: str
    mode: ownership.Mode = 0o644
    owner: str | None = "root"
    group: str | None = "root"

    kind = "upload"

    @property
    def sent(self) -> Path:
        """Where its content waits. Two uploads may have the same."""
        return _INCOMING / hashlib.sha256(f"{self.sha256}{self.name}".encode()).hexdigest()

    def expected(self) -> State:
        return {"sha256": self.sha256, **ownership.expected(*self._resolved())}

    def probe(self) -> State:
        path = Path(self.name)
        return (
            {"sha256": sha256_of(path), **ownership.actual(path.stat())} if path.is_file() else {}
        )

    def fix(self) -> None:
        path, sent = Path(self.name), self.sent
        if not sent.exists():
            return self._give_away(path)
        draft = path.with_name(f".{path.name}.provision~")
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.unlink(missing_ok=True)
        try:
            if sha256_of(sent) != self.sha256:
                raise StepError(f"{self.source} changed while it was being sent. Try again.")
            with sent.open("rb") as given, open(draft, "xb", opener=_private) as copy:
                shutil.copyfileobj(given, copy)
                copy.flush()
                os.fsync(copy.fileno())
            self._give_away(draft)
            back_up(path)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
            sent.unlink()
        return disk.sync_folder(path.parent)

    def _give_away(self, path: Path) -> None:
        ownership.give(path, *self._resolved())

    def _resolved(self) -> tuple[int, str, str]:
        return ownership.resolve(Path(self.name), self.mode, self.owner, self.group)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
