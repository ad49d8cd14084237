from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from provision.agent import systemd
from provision.agent.resources.resource import TRIGGERS, Resource, State

_NEEDS_ENABLING = ("disabled", "masked", "")


@dataclass(frozen=True)
class Service(Resource):
    """A systemd unit that runs now and at boot."""

    restart_on: Sequence[Resource] = field(default=(), metadata=TRIGGERS)

    kind = "service"
    is_unit = True
    shared = True
    triggers_on_undo = True

    def expected(self) -> State:
        return {"state": "running", "at boot": "started"}

    def probe(self) -> State:
        unit = systemd.show(self.name)
        return {
            "state": systemd.activity(unit),
            "at boot": "off" if unit.get("UnitFileState", "") in _NEEDS_ENABLING else "started",
        }

    def fix(self) -> None:
        at_boot = systemd.show(self.name).get("UnitFileState", "")
        # Each of these two costs a reload of systemd, even when it changes nothing.
        if at_boot == "masked":
            systemd.control("unmask", self.name)
        if at_boot in _NEEDS_ENABLING:
            systemd.enable(self.name)
        systemd.forget_failures(self.name)
        systemd.control("start", self.name)

    def handler_action(self) -> str | None:
        return None if systemd.is_stopped(self.name) else "restart"

    def run_handler(self) -> None:
        systemd.forget_failures(self.name)
        systemd.control("restart", self.name)

    @classmethod
    def snapshot(cls, name: str) -> Any:
        return cls(name).probe()

    @classmethod
    def restore(cls, name: str, before: Any) -> None:
        if systemd.show(name).get("LoadState") == "not-found":
            return
        if before["state"] == "stopped":
            systemd.control("stop", name)
            systemd.forget_failures(name)
        systemd.control("disable" if before["at boot"] == "off" else "enable", name)
        # One that was still starting may never get to run.
        if before["state"] != "stopped":
            systemd.control("start", name, wait=before["state"] == "running")
