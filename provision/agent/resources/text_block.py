import re
import stat
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from provision.agent import disk
from provision.agent.backups import back_up
from provision.agent.process import StepError
from provision.agent.resources.resource import Inapplicable, Resource, State

BEGIN, END = "# BEGIN provision", "# END provision"
_BLOCK = re.compile(rf"(?ms)^{BEGIN}[ \t\r]*\n(.*?)^{END}[ \t\r]*(?:\n|\Z)")
_MARKER = re.compile(rf"(?m)^(?:{BEGIN}|{END})[ \t\r]*$")


@dataclass(frozen=True)
class TextBlock(Resource):
    """Our lines in somebody else's file, between two comments. The rest stays byte for byte."""

    lines: Sequence[str]
    create: bool = True

    kind = "text-block"

    def expected(self) -> State:
        if not (self.create or Path(self.name).exists()):
            raise Inapplicable("there is no such file")
        return {"content": "".join(f"{line}\n" for line in self.lines)}

    def probe(self) -> State:
        found = _find(self.name, disk.read(self.name) or "")
        return {"content": found[1].replace("\r\n", "\n") if found else None}

    def fix(self) -> None:
        self.restore(self.name, self.expected())

    @classmethod
    def snapshot(cls, name: str) -> Any:
        return cls(name, ()).probe()

    @classmethod
    def restore(cls, name: str, before: Any) -> None:
        path = Path(name).resolve()
        old = disk.read(path) or ""
        block = "" if before["content"] is None else f"{BEGIN}\n{before['content']}{END}\n"
        if found := _find(name, old):
            new = old[: found.start()] + block + old[found.end() :]
        else:
            new = old + "\n" * bool(old and block and not old.endswith("\n")) + block
        if new == old:
            return
        if not path.exists():
            disk.write(path, new)
            return
        status = path.stat()
        back_up(path)
        disk.write(path, new, stat.S_IMODE(status.st_mode), (status.st_uid, status.st_gid))


def _find(name: str, text: str) -> re.Match[str] | None:
    found = _BLOCK.search(text)
    if len(_MARKER.findall(text)) != (2 if found else 0):
        raise StepError(
            f'{name} must have "{BEGIN}" and then "{END}" once each, or neither. '
            "Mend it by hand: there is no telling which lines are yours."
        )
    return found
