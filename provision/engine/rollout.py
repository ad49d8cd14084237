"""Applying to many hosts: one question for them all."""

from collections.abc import Sequence

from provision.engine.apply import Application, Choices
from provision.engine.fleet import Fleet
from provision.engine.reports import Plan
from provision.errors import BadInput


def apply_all(fleet: Fleet, choices: Choices) -> None:
    if choices.yes:
        fleet.each(lambda session: Application(session, choices).run_unasked())
        return
    applications = {session: Application(session, choices) for session in fleet.sessions}
    fleet.each(lambda session: applications[session].prepare())
    try:
        _ask_once(fleet, [applications[session].plan for session in fleet.going])
    except BadInput as refusal:
        for session in fleet.going:
            fleet.stop(session, refusal)
    fleet.each(lambda session: applications[session].carry_out())


def _ask_once(fleet: Fleet, plans: Sequence[Plan]) -> None:
    if not fleet.observer.interactive:
        raise BadInput("there is no terminal to ask on. Pass --yes to apply the plan.")
    busy = sum(plan.drifted or bool(plan.burn_in_seconds) for plan in plans)
    if busy and not fleet.observer.confirm(f"Apply this to {busy} host{'s' * (busy > 1)}?"):
        raise BadInput("declined. Nothing was changed.")
