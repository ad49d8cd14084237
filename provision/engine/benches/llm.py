"""provision bench HOSTS llm."""

from provision.bench.llm import measure_llm
from provision.engine import benches
from provision.engine.fleet import Fleet
from provision.engine.session import Session
from provision.errors import ProvisionError


def run(fleet: Fleet, seconds: int) -> None:
    fleet.each(lambda session: _measure(session, seconds))


def _measure(session: Session, seconds: int) -> None:
    job, report = session.job, session.report
    served = job.settings["vllm"].served if job.has_role("vllm") else {}
    if not served:
        report.bench = "not applicable: vllm_model isn't set"
        return
    if (span := job.inputs["vllm"].span) and span.cluster.rank:
        report.bench = f"not applicable: {span.cluster.head.name} answers for the cluster"
        return
    session.connect()
    session.read_facts()
    if session.node.facts.burning_in:
        raise ProvisionError("bench: a burn-in is running, and has paused vLLM.")
    for unit, model in served.items():
        session.step(f"measuring {model.model}")
        targets = (model.target_tokens_per_second, model.target_first_token_ms)
        benches.record(session, measure_llm(session.link, unit, seconds, *targets))
