from collections.abc import Sequence
from dataclasses import dataclass, field

from provision.agent import systemd
from provision.agent.resources.audit_rules import AuditRules
from provision.agent.resources.resource import TRIGGERS, Resource, State
from provision.agent.resources.sshd import Sshd

DAEMON_RELOAD = "daemon-reload"


@dataclass(frozen=True)
class Handler(Resource):
    """A systemd action after a change: "restart UNIT", "reload UNIT" or "daemon-reload".

    A unit that is down is started. Roles that ask for the same action share one handler.
    """

    run_on: Sequence[Resource] = field(default=(), metadata=TRIGGERS)
    only_if_running: bool = False
    # The key under which the ledger has it pending, if that isn't its own.
    handler_key: str | None = None
    wait: bool = True

    kind = "handler"
    triggers_on_undo = True

    @property
    def key(self) -> str:
        return self.handler_key or super().key

    @property
    def unit(self) -> str:
        return self.name.partition(" ")[2]

    def expected(self) -> State:
        return {}

    def probe(self) -> State:
        return {}

    def handler_action(self) -> str | None:
        if self.only_if_running and self.unit and not _keeps_its_settings(self.unit):
            return None
        return "restart" if self.handler_key else "run the handler:"

    def run_handler(self) -> None:
        if self.name == DAEMON_RELOAD:
            return systemd.reload()
        verb = "start" if systemd.is_stopped(self.unit) else self.name.partition(" ")[0]
        systemd.forget_failures(self.unit)
        # systemd drops a reload of a unit that is still starting, so wait until it has started.
        if verb == "reload" and not systemd.is_active(self.unit):
            systemd.control("start", self.unit)
        return systemd.control(verb, self.unit, wait=self.wait)


def _keeps_its_settings(unit: str) -> bool:
    """A oneshot job, such as a backup, is left to finish. Its next run reads the new ones."""
    if systemd.is_active(unit):
        return True
    return not systemd.is_stopped(unit) and systemd.property_of(unit, "Type") != "oneshot"


def from_key(handler_key: str, *, wait: bool = True) -> Resource | None:
    """Rebuild a handler from the ledger's key, for when no role yields it. It starts no unit."""
    kind, _, subject = handler_key.partition(":")
    if kind == "handler":
        return Handler(subject, only_if_running=True)
    if kind == "service":
        return Handler(
            f"restart {subject}", only_if_running=True, handler_key=handler_key, wait=wait
        )
    if kind == AuditRules.kind:
        return AuditRules(subject, [])
    return Sshd(subject, {}) if kind == "sshd" else None
