"""provision bench HOSTS signal."""

import json
from typing import Any

from provision.bench.figure import Figure
from provision.bench.signal import figures, round_trips
from provision.engine import benches
from provision.engine.fleet import Fleet
from provision.engine.roles import import_from_role
from provision.engine.session import Session
from provision.errors import ProvisionError

_TWICE = "out to the remote host's listener and back; a client there waits about half as long"


def run(fleet: Fleet, seconds: int) -> None:
    fleet.each(lambda session: _measure(session, seconds))


def _measure(session: Session, seconds: int) -> None:
    job, settings = session.job, session.job.settings["tensorrt"]
    if not (job.has_role("tensorrt") and settings.model):
        session.report.bench = "not applicable: tensorrt_model isn't set"
        return
    session.connect()
    session.read_facts()
    if session.node.facts.burning_in:
        raise ProvisionError("bench: a burn-in is running, and would be all that it measured.")
    busy, gap = _language_models(session), settings.bench_gap_ms
    note = f"about {gap:g} ms apart" + (", with vLLM busy" if busy else "")
    session.step("measuring at the socket")
    times = round_trips(session.link, settings.socket, seconds, gap, busy)
    benches.record(session, figures("at the socket", times, note, settings.target_p99_us))
    for route in _tunnels(session):
        where = f"through the tunnel {route.name}"
        session.step(f"measuring {where}")
        if why := _why_down(session, route):
            benches.record(session, [Figure(where, None, "µs", note=why)])
        else:
            times = round_trips(session.link, route.relay, seconds, gap, busy)
            benches.record(session, figures(where, times, f"{note}, {_TWICE}"))


def _language_models(session: Session) -> list[str]:
    """Their endpoints."""
    job, settings = session.job, session.job.settings["vllm"]
    if not (job.has_role("vllm") and settings.served and session.node.facts.cards):
        return []
    if (span := job.inputs["vllm"].span) and span.cluster.rank:
        return []
    endpoint_of = import_from_role("vllm", "server").endpoint_of
    return [endpoint_of(unit, settings) for unit in settings.served]


def _tunnels(session: Session) -> list[Any]:
    if not session.job.has_role("tunnel"):
        return []
    routes = import_from_role("tunnel", "routes").routes(
        session.node, session.job.settings["tunnel"]
    )
    return [route for route in routes if route.speaks == "signal"]


def _why_down(session: Session, route: Any) -> str | None:
    done = session.link.run(route.status)
    state = "not installed" if done.returncode else json.loads(done.stdout)["state"]
    return None if state == "up" else f'it is down ({state}); "provision verify" says more'
