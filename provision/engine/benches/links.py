"""provision bench HOSTS links."""

from provision.api import NO_GPU
from provision.bench.links import assigned_gpus, measure_links, unseen_cards
from provision.burnin import control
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
    # A container's bus shows all of its host's cards, or none. There only the driver counts.
    rented = facts.rented_container or control.is_rented(session.link)
    is_cardless = node.settings["nvidia"].expected_gpus == 0 if rented else not node.device_ids
    if is_cardless:
        session.report.bench = f"not applicable: {NO_GPU}"
        return
    if facts.burning_in:
        raise ProvisionError("bench: a burn-in is running, and has the cards.")
    ours = (f"{name}-python" for name in ("pytorch", "vllm") if name in facts.environments)
    python = node.settings["burnin"].python or next(ours, None)
    gpus = assigned_gpus(session.link, facts.driver.gpus) if rented else facts.driver.gpus
    if not gpus:
        session.report.bench = 'the driver sees no card; "provision inspect" says why'
    elif python is None:
        session.report.bench = (
            "it needs PyTorch, which the role pytorch provides, or burnin_python can name"
        )
    else:
        session.step("measuring the links")
        if not rented:
            record(session, unseen_cards(facts))
        record(session, measure_links(session.link, facts, gpus, python, seconds))
        return
    session.conclude(Outcome.NOT_PROVEN)
