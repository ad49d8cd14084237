"""The frame around every command that works on hosts."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import NoReturn

import msgspec
import typer
from rich.console import Console

from provision.cli import summary
from provision.cli.options import Common
from provision.cli.terminal import Terminal
from provision.engine.fleet import Fleet
from provision.engine.jobs import Job
from provision.engine.reports import Report
from provision.errors import worst


@contextlib.contextmanager
def running(
    command: str,
    jobs: Sequence[Job],
    common: Common,
    *,
    verbose: bool = False,
    as_json: bool = False,
) -> Iterator[Fleet]:
    hosts = [job.target.name for job in jobs]
    with Terminal(command, hosts, verbose=verbose, on_stderr=as_json) as terminal:
        with Fleet(jobs, terminal, accept_new_keys=common.accept_new_keys) as fleet:
            yield fleet
        for report in fleet.reports:
            terminal.log(summary.line(report))
    conclude(fleet.reports, as_json=as_json, footer=f"Log: {terminal.log_path}")


def conclude(reports: Sequence[Report], *, as_json: bool, footer: str = "") -> NoReturn:
    if as_json:
        document = msgspec.json.encode({report.host: report for report in reports})
        sys.stdout.buffer.write(msgspec.json.format(document) + b"\n")
    else:
        summary.show(Console(highlight=False), reports, footer)
    raise typer.Exit(worst(report.outcome for report in reports))
