from dataclasses import dataclass
from typing import Any

from provision.agent import systemd
from provision.agent.resources.resource import NotKnownYet, Resource, State

# Units in these states can't be enabled or disabled, and count as either.
_UNSWITCHABLE = ("static", "generated", "transient", "indirect", "alias")


@dataclass(frozen=True)
class Unit(Resource):
    """A systemd unit that is started, stopped, enabled or masked. None leaves that as it is."""

    running: bool | None = None
    enabled: bool | None = None
    masked: bool | None = None

    kind = "unit"
    shared = True
    is_unit = True

    def expected(self) -> State:
        wanted = _in_words(self.running, self.enabled, self.masked)
        return {name: value for name, value in wanted.items() if value}

    def probe(self) -> State:
        unit = systemd.show(self.name)
        if unit.get("LoadState") == "not-found" and (self.running, self.enabled) != (None, None):
            raise NotKnownYet("there is no such unit")
        running, enabled, masked = _switches(unit)
        return _in_words(running, self.enabled if enabled is None else enabled, masked)

    def fix(self) -> None:
        running, enabled, masked = _switches(systemd.show(self.name))
        if masked and self.masked is False:
            systemd.control("unmask", self.name)
            running, enabled, masked = _switches(systemd.show(self.name))
        if self.enabled is not None and enabled not in (None, self.enabled):
            systemd.control("enable" if self.enabled else "disable", self.name)
        if self.running and running is not True:
            systemd.forget_failures(self.name)
            # When it is restored, one that was still starting may never get to run.
            systemd.control("start", self.name, wait=self.running is True)
        elif self.running is False:
            systemd.control("stop", self.name)
        if self.masked and not masked:
            systemd.control("mask", self.name)

    def before(self) -> Any:
        """Return the earlier value of each switch that this sets, and None for the others."""
        wanted = (self.running, self.enabled, self.masked)
        pairs = zip(self.snapshot(self.name), wanted, strict=True)
        return [None if new is None else old for old, new in pairs]

    def rollback_snapshot(self) -> Any:
        """Otherwise, undoing "enabled" would stop a unit that has started since."""
        return self.before()

    @classmethod
    def snapshot(cls, name: str) -> Any:
        return _switches(systemd.show(name))

    @classmethod
    def withdrawn(cls, name: str, before: Any) -> tuple[State, State]:
        then = {key: value for key, value in _in_words(*before).items() if value}
        now = _in_words(*cls.snapshot(name))
        return {key: now[key] for key in then}, dict(then)

    @classmethod
    def restore(cls, name: str, before: Any) -> None:
        if systemd.show(name).get("LoadState") != "not-found":
            cls(name, *before).fix()


def _switches(unit: dict[str, str]) -> tuple[bool | str, bool | None, bool]:
    at_boot = unit.get("UnitFileState", "")
    # Even one that is only waiting to be restarted has yet to be stopped.
    is_starting = unit.get("ActiveState") == "activating"
    return (
        "starting" if is_starting else systemd.activity(unit) == "running",
        None if at_boot in _UNSWITCHABLE else at_boot == "enabled",
        unit.get("LoadState") == "masked",
    )


def _in_words(running: bool | str | None, enabled: bool | None, masked: bool | None) -> State:
    return {
        "state": {True: "running", "starting": "starting", False: "stopped", None: None}[running],
        "at boot": {True: "started", False: "off", None: None}[enabled],
        "masked": {True: "yes", False: "no", None: None}[masked],
    }
