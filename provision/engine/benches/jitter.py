"""provision bench HOSTS jitter."""

from provision.api import SHARED_KERNEL
from provision.bench.jitter import measure_jitter
from provision.engine.fleet import Fleet
from provision.engine.session import Session
from provision.errors import Outcome, ProvisionError


def run(fleet: Fleet, seconds: int) -> None:
    fleet.each(lambda session: _measure(session, seconds))


def _measure(session: Session, seconds: int) -> None:
    session.connect()
    session.read_facts()
    facts, report = session.node.facts, session.report
    if facts.container:
        report.bench = f"not applicable: {SHARED_KERNEL}"
        return
    if facts.burning_in:
        raise ProvisionError("bench: a burn-in is running, and would be all that it measured.")
    session.step("measuring jitter")
    report.jitter = measure_jitter(session.link, facts, seconds)
    if not any(cpu.isolated for cpu in report.jitter):
        report.bench = "no CPU is isolated, so there is nothing to compare"
        session.conclude(Outcome.NOT_PROVEN)
