import hashlib
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from provision.agent import disk
from provision.agent.process import StepError
from provision.agent.resources import ownership
from provision.agent.resources.absence import GRANTS
from provision.agent.resources.file import File
from provision.agent.resources.resource import NotKnownYet, Resource, State

# A line's number from 0, the text that stands there, and the text that takes its place.
Edit = tuple[int, str, str]


@dataclass(frozen=True)
class Line(Resource):
    """One line of somebody else's file, by the rules of Ansible's lineinfile. `name` is the path.

    Withdrawing it takes back this line alone, since others go on editing the file.
    """

    line: str | None = field(repr=False)
    # What it replaces, or with present=False removes. The last match, unless `first_match`.
    pattern: str | None = None
    present: bool = True
    # Patterns for where it goes if nothing matches. At the end otherwise.
    after: str | None = None
    above: str | None = None
    at_start: bool = False
    first_match: bool = False
    # Whether `line` refers to the pattern's groups. Without a match nothing is added then.
    expands: bool = False
    # A match that also matches this is good as it is.
    equivalent: str | None = None
    create: bool = False
    mode: ownership.Mode = None
    owner: str | None = None
    group: str | None = None
    secret: bool = False
    validate: Sequence[str] = ()

    kind = "line"
    shared = True

    @property
    def key(self) -> str:
        identity = hashlib.sha256(ascii((self.line, self.pattern, self.present)).encode())
        # For a secret, too short to confirm a guess with.
        return f"{self.kind}:{self.name} #{identity.hexdigest()[: 4 if self.secret else 8]}"

    @property
    def reverts(self) -> bool:
        return self.present or not GRANTS.match(self.name)

    def edited(self, text: str) -> str:
        lines = _lines(text)
        for number, old, new in reversed(self._edits(lines)):
            lines[number : number + bool(old)] = [new]
        return "".join(lines)

    def _edits(self, lines: list[str]) -> list[Edit]:
        same = [n for n, text in enumerate(lines) if text.rstrip("\r\n") == self.line]
        matches = _matching(self.pattern, lines)
        if not self.present:
            return [(n, lines[n], "") for n in (same if self.pattern is None else matches)]
        pick, new = 0 if self.first_match else -1, self.line or ""
        if matches or same:
            number = matches[pick] if matches else same[-1]
            old = lines[number]
            if self.expands and (match := re.search(self.pattern or "", old, re.ASCII)):
                new = match.expand(new)
            new = new.removesuffix("\n") + "\n"
            good = old == new or _matching(self.equivalent, [old])
            return [] if good else [(number, old, new)]
        if self.expands:
            return []
        if anchors := _matching(self.after or self.above, lines):
            number = anchors[pick] + bool(self.after)
        else:
            number = 0 if self.at_start else len(lines)
        if lines and number == len(lines) and not lines[-1].endswith("\n"):
            return [(number - 1, lines[-1], f"{lines[-1]}\n"), (number, "", f"{new}\n")]
        return [(number, "", f"{new}\n")]

    def _state(self, side: int) -> State:
        text = disk.read(self.name)
        if text is None and self.present and not self.create:
            raise NotKnownYet("the file doesn't exist")
        return {"content": "".join(str(edit[side]) for edit in self._edits(_lines(text or "")))}

    def expected(self) -> State:
        path = Path(self.name)
        if not (self.present or path.exists()):
            return {}
        wanted = ownership.resolve(path, self.mode, self.owner, self.group)
        return {**self._state(2), **ownership.expected(*wanted)}

    def probe(self) -> State:
        path = Path(self.name)
        return {**self._state(1), **ownership.actual(path.stat())} if path.exists() else {}

    def shown(self, name: str, actual: str | None, expected: str | None) -> list[str | None]:
        return File(self.name, "", secret=self.secret).shown(name, actual, expected)

    def fix(self) -> None:
        path = Path(self.name).resolve()
        if not (self.create or path.exists()):
            raise StepError("the file doesn't exist. To have it made, set create.")
        text = self.edited(disk.read(path) or "")
        if self.edited(text) != text:
            raise StepError("every run would change the file again. Make the pattern stricter.")
        File(str(path), text, self.mode, self.owner, self.group, validate=self.validate).fix()

    def before(self) -> Any:
        if not self.reverts:
            return None
        text = disk.read(self.name)
        return {"edits": self._edits(_lines(text or "")), "made": text is None}

    @classmethod
    def snapshot(cls, name: str) -> Any:
        return File.snapshot(str(_path(name)))

    @classmethod
    def restore(cls, name: str, before: Any) -> None:
        path = _path(name)
        if "edits" not in before:
            return File.restore(str(path), before)
        text = was = disk.read(path)
        if text is None:
            return None
        for number, old, new in before["edits"]:
            text = _taken_back(text, number, old, new)
        if before["made"] and not text:
            return File.restore(str(path), {})
        return File(str(path), text, None, None, None).fix() if text != was else None


def _path(name: str) -> Path:
    return Path(name.rpartition(" #")[0]).resolve()


def _lines(text: str) -> list[str]:
    return io.StringIO(text, newline="\n").readlines()


def _matching(pattern: str | None, lines: list[str]) -> list[int]:
    if pattern is None:
        return []
    search = re.compile(pattern, re.ASCII).search
    return [number for number, line in enumerate(lines) if search(line)]


def _taken_back(text: str, number: int, old: str, new: str) -> str:
    """The line may have moved since, or have been changed by somebody else, whose change stays."""
    lines, old = _lines(text), old and old.removesuffix("\n") + "\n"
    if not new:
        if lines and number >= len(lines):
            lines[-1] = lines[-1].removesuffix("\n") + "\n"
        lines.insert(number, old)
    elif places := [n for n, line in enumerate(lines) if line == new]:
        lines[min(places, key=lambda place: abs(place - number))] = old
    return "".join(lines)
