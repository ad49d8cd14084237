import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from provision.agent.resources.resource import Inapplicable, Resource, State


@dataclass(frozen=True)
class KernelValue(Resource):
    """The live value of the files under /proc/sys or /sys that the pattern `name` matches."""

    value: str

    kind = "kernel-value"
    shared = True

    def expected(self) -> State:
        return {"value": self.value}

    def probe(self) -> State:
        paths = _matches(self.name)
        if not paths:
            raise Inapplicable("this kernel doesn't have it")
        if not os.access(paths[0], os.W_OK):
            raise Inapplicable("it is read-only here")
        return {
            "value": ", ".join(
                sorted({kernel_value(path.name, path.read_text()) for path in paths})
            )
        }

    def fix(self) -> None:
        for path in _matches(self.name):
            path.write_text(self.value)

    @classmethod
    def snapshot(cls, name: str) -> Any:
        return {str(path): kernel_value(path.name, path.read_text()) for path in _matches(name)}

    @classmethod
    def restore(cls, name: str, before: Any) -> None:
        for path in _matches(name):
            if str(path) in before:
                path.write_text(before[str(path)])


def _matches(pattern: str) -> list[Path]:
    return sorted(Path("/").glob(pattern.lstrip("/")))


def kernel_value(name: str, text: str) -> str:
    """What a file of that name holds, in the form that would be written to it."""
    if chosen := re.search(r"\[(\S+)\]", text):
        return chosen[1]
    value = " ".join(text.split())
    return value.lstrip("0,") if name.endswith(("cpumask", "smp_affinity")) else value
