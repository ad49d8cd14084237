"""One comparison drives plan, diff, drift and apply."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from provision.agent import systemd
from provision.agent.framing import Message
from provision.agent.guard import Guard
from provision.agent.ledger import Ledger, reboot_reasons
from provision.agent.process import StepError
from provision.agent.resources import from_wire, kind_of, subject_of
from provision.agent.resources.resource import Inapplicable, NotKnownYet, Resource


@dataclass(frozen=True)
class Step:
    resource: Resource
    role: str
    stage: str
    owes: list[str]


@dataclass
class Batch:
    """Steps, and what is needed to tell which earlier ones of `stages` are withdrawn."""

    stages: list[str]
    steps: list[Step]
    complete_roles: list[str]
    claimed: set[str]
    ledger: Ledger = field(default_factory=Ledger)

    @classmethod
    def from_wire(cls, request: Message) -> "Batch":
        steps = [
            Step(from_wire(step["resource"]), step["role"], step["stage"], step["owes"])
            for step in request["steps"]
        ]
        batch = cls(request["stages"], steps, request["complete_roles"], set(request["claimed"]))
        batch.ledger.has_inventory |= request["has_inventory"]
        batch._refuse_to_overwrite(request["roles_left_out"])
        return batch

    def _refuse_to_overwrite(self, roles: list[str]) -> None:
        """They aren't in this run, so only the ledger can show a double claim."""
        for step in self.steps:
            key = step.resource.key
            holder = self.ledger.resources.get(key, {}).get("role")
            if holder in roles and not step.resource.shared and _compare(step):
                raise StepError(
                    f"{step.role}: {subject_of(key)} was made by the role {holder}, which isn't "
                    "in this run. Leave it to one of the two, and run them together."
                )

    @property
    def units(self) -> list[str]:
        return [step.resource.name for step in self.steps if step.resource.is_unit]

    def withdrawn(self) -> list[tuple[str, Message]]:
        """Newest first, so that a service stops before its unit file goes."""
        return [
            (key, entry)
            for key, entry in reversed(self.ledger.resources.items())
            if entry["stage"] in self.stages
            and entry["role"] in self.complete_roles
            and key not in self.claimed
        ]


def plan(batch: Batch) -> Message:
    owed = set(batch.ledger.owed)
    changes = []
    systemd.read_ahead(batch.units)
    for key, entry in batch.withdrawn():
        if entry["before"] is not None:
            changes.append(_change(key, entry["role"], entry["stage"], "withdraw"))
            owed.update(entry["owes"])
    for step in batch.steps:
        resource = step.resource
        with _blamed_on(step.role, resource.key):
            change = _compare(step)
            if change and change["action"] == "fix":
                change["note"] = resource.foresee()
                change["kernel"] = resource.new_kernel()
        if change:
            changes.append(change)
            if change["action"] != "inapplicable":
                owed.update(step.owes)
        if resource.key in owed and (verb := resource.settlement()):
            changes.append(_change(resource.key, step.role, step.stage, "settle", note=verb))
    return {"changes": changes, "reboots": reboot_reasons(owed)}


def apply(
    batch: Batch, guard: Guard | None, emit: Callable[[Message], None], abandoned: threading.Event
) -> Message:
    for key, entry in batch.withdrawn():
        with _blamed_on(entry["role"], key):
            _withdraw(key, entry, batch.ledger, guard)
        if entry["before"] is not None:
            emit({"changed": _change(key, entry["role"], entry["stage"], "withdraw")})
    systemd.read_ahead(batch.units)
    for step in batch.steps:
        if abandoned.is_set():
            break
        with _blamed_on(step.role, step.resource.key):
            _converge(step, batch.ledger, guard, emit)
    return {"armed": bool(guard and guard.armed)}


def _withdraw(key: str, entry: Message, ledger: Ledger, guard: Guard | None) -> None:
    if entry["before"] is not None:
        kind, name = kind_of(key)
        with guard.changing(key) if guard else contextlib.nullcontext():
            ledger.owe(entry["owes"])
            kind.restore(name, entry["before"])
    ledger.forget(key)


def _converge(
    step: Step, ledger: Ledger, guard: Guard | None, emit: Callable[[Message], None]
) -> None:
    resource, key = step.resource, step.resource.key

    def changing() -> contextlib.AbstractContextManager[None]:
        systemd.read_ahead([])
        emit({"started": {"role": step.role, "key": key}})
        return guard.changing(key, resource) if guard else contextlib.nullcontext()

    # Before the fix, so that a service that is about to be started isn't restarted as well.
    if key in ledger.owed:
        if verb := resource.settlement():
            with changing():
                resource.settle()
            emit({"changed": _change(key, step.role, step.stage, "settle", note=verb)})
        ledger.paid(key)
    change = _compare(step)
    if change is None or change["action"] == "inapplicable":
        return
    with changing():
        before = resource.before()
        ledger.record(key, before, step.owes, role=step.role, stage=step.stage)
        resource.fix()
    if still := _compare(step):
        raise StepError(f"still wrong after the fix: {_summary(still)}")
    emit({"changed": change})


def _compare(step: Step) -> Message | None:
    resource = step.resource
    try:
        expected, actual = resource.expected(), resource.probe()
    except Inapplicable as reason:
        return _change(resource.key, step.role, step.stage, "inapplicable", note=str(reason))
    except NotKnownYet as reason:
        return _change(resource.key, step.role, step.stage, "unknown", note=str(reason))
    differences = {
        name: resource.shown(name, actual.get(name), value)
        for name, value in expected.items()
        if actual.get(name) != value
    }
    if not differences:
        return None
    return _change(resource.key, step.role, step.stage, "fix", differences=differences)


def _change(key: str, role: str, stage: str, action: str, **details: object) -> Message:
    return {"key": key, "role": role, "stage": stage, "action": action, **details}


def _summary(change: Message) -> str:
    differences = change.get("differences", {}).items()
    parts = [f"{name} is {actual}, not {expected}" for name, (actual, expected) in differences]
    return "; ".join(parts) or str(change["note"])


@contextlib.contextmanager
def _blamed_on(role: str, key: str) -> Iterator[None]:
    try:
        yield
    except (StepError, OSError) as error:
        raise StepError(f"{role}: {subject_of(key)}: {error}") from None
