"""One file a measurement, each with a function `run(fleet, seconds)`."""

import importlib
from collections.abc import Iterable

from provision.bench.figure import Figure
from provision.engine.fleet import Fleet
from provision.engine.session import Session
from provision.errors import Outcome


def run_bench(fleet: Fleet, measurement: str, seconds: int) -> None:
    importlib.import_module(f"{__name__}.{measurement}").run(fleet, seconds)


def record(session: Session, figures: Iterable[Figure]) -> None:
    """A missed target fails the host, and a figure that is missing leaves it not proven."""
    for figure in figures:
        session.report.figures = [*(session.report.figures or []), figure]
        if figure.missed:
            session.conclude(Outcome.FAILED)
        elif figure.value is None:
            session.conclude(Outcome.NOT_PROVEN)
