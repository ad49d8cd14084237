"""When a burn-in may start, and its place in a host's report."""

import time
from pathlib import Path

from provision.api import ENVIRONMENTS, Harm, parse_duration
from provision.burnin import control, record
from provision.burnin.judge import judge
from provision.engine.consent import Consents
from provision.engine.reports import Report
from provision.engine.session import Session
from provision.errors import BadInput, Outcome, ProvisionError
from provision.sizing.duration import show_duration
from provision.ssh.agent_link import LinkLost
from provision.ssh.handshake import Unreachable

_SERVING_UNITS = ("provision-vllm.service",)
_RECONNECT_SECONDS = 1800
_RETRY_SECONDS = 5


def unasked_seconds(session: Session) -> int | None:
    """The length of the burn-in that apply starts by itself: only on a first bring-up."""
    if not session.job.has_role("burnin"):
        return None
    node = session.node
    awaits_cards = node.device_ids and not node.facts.cards
    if awaits_cards or node.facts.driver.jobs or node.facts.burn_in_attempted:
        return None
    return parse_duration(node.settings["burnin"].duration)


def after_apply(
    session: Session, consents: Consents, *, due: bool, blocked: bool, detach: bool
) -> None:
    session.read_facts()
    if due and not (blocked or session.report.outcome == Outcome.FAILED):
        if not session.node.facts.foreign_gpu_jobs:
            return _launch(session, None, detach=detach)
    elif latest := control.status(session.link):
        return _describe(session, latest)
    session.report.burn_in = f"not started: {_why_not(session, blocked)}"
    session.conclude(Outcome.NOT_PROVEN)
    return None


def start(session: Session, seconds: int | None, allowed: frozenset[Harm], *, detach: bool) -> None:
    session.connect()
    session.read_facts()
    facts = session.node.facts
    if jobs := facts.foreign_gpu_jobs:
        raise ProvisionError(f"burnin: the cards are in use by {', '.join(map(str, jobs))}.")
    if session.node.device_ids and not facts.cards:
        raise ProvisionError("burnin: the cards of nvidia_install_for aren't fitted yet.")
    if facts.cards and "pytorch" not in facts.environments:
        raise ProvisionError("burnin: it needs PyTorch, which the role pytorch provides.")
    serving = ", ".join({job.our_unit or "" for job in facts.driver.jobs} & set(_SERVING_UNITS))
    if serving and Harm.STOP_GPU_JOBS not in allowed:
        observer, what = session.observer, f"stop {serving} until the burn-in ends"
        if not (observer.interactive and observer.confirm(f"On {session.name}, {what}?")):
            raise BadInput(f"this needs your consent: {what} (--allow {Harm.STOP_GPU_JOBS})")
    _launch(session, seconds, detach=detach)


def status(session: Session) -> None:
    session.connect()
    if latest := _latest(session):
        _describe(session, latest)


def stop(session: Session) -> None:
    session.connect()
    session.step("stopping the burn-in")
    session.report.burn_in = "stopped" if control.stop(session.link) else "none was running"


def report(session: Session, out: Path | None) -> None:
    session.connect()
    if latest := _latest(session):
        run = _judge(session, latest)
        if out:
            folder = out / f"{session.name}-{latest.run_id}"
            record.save(run, folder)
            session.report.burn_in = f"saved in {folder}"


def report_saved(folder: Path) -> Report:
    verdict = judge(record.load(folder))
    return Report(str(folder), verdict.outcome, verdict=verdict)


def _why_not(session: Session, blocked: bool) -> str:
    facts = session.node.facts
    if session.report.outcome == Outcome.FAILED:
        return "a check failed"
    if blocked:
        return "a reboot is owed"
    if facts.cards:
        return 'the cards are in use; "provision burnin start" starts one'
    return "the cards aren't fitted yet"


def _latest(session: Session) -> control.Status | None:
    latest = control.status(session.link)
    if latest is None:
        session.report.burn_in = 'none has run; "provision burnin start" starts one'
        session.conclude(Outcome.NOT_PROVEN)
    return latest


def _launch(session: Session, seconds: int | None, *, detach: bool) -> None:
    settings, gpus = session.node.settings["burnin"], len(session.node.facts.cards)
    request = control.Request(
        seconds=seconds or parse_duration(settings.duration),
        gpus=gpus,
        python=f"{ENVIRONMENTS}/pytorch/bin/python" if gpus else None,
        pause_units=_SERVING_UNITS if gpus else (),
        memory_percent=settings.memory_percent,
        max_gpu_celsius=settings.max_gpu_celsius,
    )
    length = show_duration(request.seconds)
    session.step(f"burn-in for {length} (Ctrl-C leaves it running)")
    control.start(session.link, request)
    session.report.burn_in = f'started for {length}; "provision burnin status" shows it'
    if not detach:
        _describe(session, _follow(session))


def _follow(session: Session) -> control.Status:
    def show(now: control.Status) -> None:
        session.observer.output(session.name, _progress(now))

    while True:
        try:
            return control.follow(session.link, show, session.interrupted)
        except LinkLost:
            _reconnect(session)


def _reconnect(session: Session) -> None:
    """The laptop may have slept, or the node may have lost power. The node knows which."""
    session.observer.output(session.name, "the connection was lost; trying again")
    deadline = time.monotonic() + _RECONNECT_SECONDS
    while not session.interrupted.wait(_RETRY_SECONDS) and time.monotonic() < deadline:
        try:
            return session.redial()
        except Unreachable:
            continue
    raise ProvisionError('burnin: the node stopped answering. Try "provision burnin status".')


def _describe(session: Session, latest: control.Status) -> None:
    if latest.running:
        session.report.burn_in = f"running: {_progress(latest)}"
        session.conclude(Outcome.NOT_PROVEN)
    else:
        session.report.burn_in = None
        _judge(session, latest)


def _judge(session: Session, latest: control.Status) -> record.Run:
    session.step("judging the burn-in")
    run = control.fetch(session.link, latest.run_id)
    session.report.verdict = judge(run)
    session.conclude(session.report.verdict.outcome)
    return run


def _progress(now: control.Status) -> str:
    done = f"{show_duration(now.elapsed)} of {show_duration(now.seconds)}"
    return f"{done}, {now.readings}" if now.readings else done
