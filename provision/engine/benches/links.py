"""provision bench HOSTS links."""

from provision.api import NO_GPU
from provision.bench.links import measure_links
from provision.engine.benches import record
from provision.engine.fleet import Fleet
from provision.engine.session import Session
from provision.errors import Outcome, ProvisionError


def run(fleet: Fleet, seconds: int) -> None:
    fleet.each(lambda session: _measure(session, seconds))


def _measure(session: Session, seconds: int) -> None:
    session.connect()
    session.read_facts()
    node, facts = session.node, session.node.facts
    if not node.device_ids:
        session.report.bench = f"not applicable: {NO_GPU}"
        return
    if facts.burning_in:
        raise ProvisionError("bench: a burn-in is running, and has the cards.")
    environment = next((name for name in ("pytorch", "vllm") if name in facts.environments), None)
    if not facts.driver.gpus:
        session.report.bench = 'the driver sees no card; "provision inspect" says why'
    elif environment is None:
        session.report.bench = "it needs PyTorch, which the role pytorch provides"
    else:
        session.step("measuring the links")
        record(session, measure_links(session.link, facts, f"{environment}-python", seconds))
        return
    session.conclude(Outcome.NOT_PROVEN)
