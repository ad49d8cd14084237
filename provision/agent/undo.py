"""Planning and carrying out the undo of a past run: its reversals, then their handlers."""

from dataclasses import replace

from provision.agent import converge
from provision.agent.batch import Batch, BatchStep
from provision.agent.framing import Message
from provision.agent.login.read_at_start import OF_SSHD, OF_THE_NETWORK
from provision.agent.records import past_runs
from provision.agent.records.ledger import REBOOT, reboot_reasons
from provision.agent.records.past_runs import PastRun
from provision.agent.recovery.guard import Guard
from provision.agent.resources import from_wire
from provision.agent.resources.handler import from_key
from provision.agent.resources.resource import Resource
from provision.agent.run import Run
from provision.agent.undo_plan import Undoing
from provision.agent.withdrawals import Withdrawal, is_content_of


class _Undo:
    def __init__(self, run: PastRun, batch: Batch, login: Message) -> None:
        self._batch, self._run = batch, run
        self.undoing = undoing = Undoing(run, batch, login)
        handled = [change for change in run.standing_changes if change["action"] == "settle"]
        self._commands = {c["key"]: c for c in handled if c["key"].startswith("command:")}
        # With their earlier settings back, these may never get to run, so nothing waits for them.
        self._were_starting = {
            change["key"]
            for change in handled
            if change["key"].startswith("service:")
            and (change.get("replaced") or {}).get("state") == "starting"
        }
        # A unit that is started or stopped anyway needs no restart.
        self._switched = {r.key for r in undoing.reversals if "state" in r.differences}
        for number, reversal in enumerate(undoing.reversals):
            is_unloaded = not any(map(self._handler, reversal.notifies))
            if reversal.effect and is_content_of(OF_THE_NETWORK, reversal.key) and is_unloaded:
                undoing.leave(number, "nothing would load it, and a boot might shut you out")

    def reversals(self) -> list[Withdrawal]:
        return [
            replace(reversal, notifies=self._notifies(reversal))
            for reversal in self.undoing.reversals
            if reversal.entry["stage"] in self._batch.stages
        ]

    def _notifies(self, reversal: Withdrawal) -> list[str]:
        keys = [key for key in reversal.notifies if key.startswith(REBOOT) or self._handler(key)]
        has_sshd = any(key.startswith("sshd:") for key in keys)
        return (
            keys if has_sshd or not is_content_of(OF_SSHD, reversal.key) else [*keys, "sshd:sshd"]
        )

    def handlers(self, reversals: list[Withdrawal]) -> list[BatchStep]:
        """Return the steps to run afterwards, also those that an interrupted undo left pending."""
        steps = {
            key: BatchStep(handler, reversal.entry["role"], reversal.entry["stage"], [])
            for reversal in reversed(reversals)
            for key in reversal.notifies
            if (reversal.changes_the_node or key in self._batch.ledger.pending)
            and (handler := self._handler(key))
        }
        # As in the run itself, a service is restarted before a command looks at it.
        return sorted(steps.values(), key=lambda step: step.resource.kind == "command")

    def needless(self) -> set[str]:
        """Return the handlers that the run left pending only for changes that are now put back."""
        if (earlier := self.undoing.earlier_ledger) is None:
            return set()
        changes, reversals = self._run.standing_changes, self.undoing.reversals
        left = {key for r in reversals if r.effect == "leave" for key in self.undoing.keys[r.key]}
        needed = {key for change in changes if change["key"] in left for key in change["owes"]}
        needed.update(earlier["owed"])
        caused = {
            k for r in reversals if r.entry["stage"] in self._batch.stages for k in r.notifies
        }
        return {key for key in caused - needed if not key.startswith(REBOOT)}

    def _handler(self, key: str) -> Resource | None:
        if key not in self._commands:
            wait = key not in self._were_starting
            return None if key in self._switched else from_key(key, wait=wait)
        wire = self._commands[key].get("command")
        if not wire or self._is_proof(key) or any(map(self.undoing.deletes, wire["argv"])):
            return None
        return from_wire(wire)

    def _is_proof(self, key: str) -> bool:
        """Whether it is a built-in command that only tried out the settings now being undone."""
        change = self._commands[key]
        is_late = change["stage"] in ("cards", "services")
        return is_late and change["role"] in self._batch.built_in_roles

    def commands_left(self, handlers: list[BatchStep]) -> list[Message]:
        run_again = {step.resource.key for step in handlers}
        return [
            {"key": key, "role": change["role"], "note": "what a command did can't be put back"}
            for key, change in self._commands.items()
            if key not in run_again and not self._is_proof(key)
        ]


def plan(batch: Batch, login: Message) -> Message:
    run = past_runs.last_to_undo(past_runs.read_all())
    if run is None:
        return {"run": None}
    undo = _Undo(run, batch, login)
    reversals = undo.reversals()
    effective, handlers = [r for r in reversals if r.changes_the_node], undo.handlers(reversals)
    verbs = ((step, step.resource.handler_action()) for step in handlers)
    left = [reversal.change() for reversal in reversals if reversal.effect == "leave"]
    return {
        "run": run.summary(),
        "changes": [
            *map(_change, effective),
            *(step.change("settle", note=verb) for step, verb in verbs if verb),
        ],
        "left": [*left, *undo.commands_left(handlers)],
        "reboots": reboot_reasons({key for reversal in effective for key in reversal.notifies}),
        "ports": undo.undoing.ports,
        "admits_fewer": undo.undoing.admits_fewer,
    }


def apply(
    batch: Batch, request: Message, run: Run, guard: Guard | None, emit: converge.Emit
) -> Message:
    """Undo those changes of the run `request["run"]` that were made in the batch's stages."""
    (past,) = (each for each in past_runs.read_all() if each.number == request["run"])
    undo, ledger = _Undo(past, batch, request["login"]), batch.ledger
    applier, reversals = converge.Applier(batch, run, guard, emit), undo.reversals()
    handlers, earlier = undo.handlers(reversals), undo.undoing.earlier_ledger
    run.begin_batch(ledger)
    # Even an undo that changes nothing is recorded, so that the next one goes further back.
    run.open_journal()
    for reversal in reversals:
        if reversal.changes_the_node:
            with converge.naming(reversal.entry["role"], reversal.key):
                applier.revert(reversal, _change(reversal))
        if reversal.effect != "leave" and earlier is not None:
            ledger.rewind(undo.undoing.keys[reversal.key], earlier["resources"])
        if reversal.changes_the_node:
            emit({"changed": _change(reversal)})
    for step in handlers:
        with converge.naming(step.role, step.resource.key):
            applier.step(step)
    for key in undo.needless() & ledger.pending:
        ledger.mark_done(key)
    ledger.save()
    return {"armed": bool(guard and guard.armed)}


def _change(reversal: Withdrawal) -> Message:
    return {**reversal.change(), "action": "undo", "site": None}
