"""How a run ends: each burn-in's verdict, then a table with a row a host."""

from collections import Counter
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from provision.bench.jitter import Jitter
from provision.cli.plan_view import count, printable
from provision.engine.reports import Report, Result
from provision.errors import Outcome

_OUTCOMES = {
    Outcome.WELL: ("ok", "green"),
    Outcome.FAILED: ("failed", "bold red"),
    Outcome.BAD_INPUT: ("refused", "yellow"),
    Outcome.NOT_PROVEN: ("not proven", "yellow"),
}
_VERDICTS = {Outcome.WELL: "pass", Outcome.FAILED: "fail", Outcome.NOT_PROVEN: "inconclusive"}


def show(console: Console, reports: Sequence[Report], footer: str) -> None:
    for report in reports:
        if verdict := report.verdict:
            text = Text(f"{report.host}: {verdict.headline}", _OUTCOMES[verdict.outcome][1])
            lines = [printable(f"  {line}") for line in (*verdict.findings, *verdict.details)]
            console.print(text, *lines, sep="\n", soft_wrap=True)
        for cpu in report.jitter or ():
            console.print(Text(f"{report.host}: {_jitter(cpu)}"), soft_wrap=True)
        for figure in report.figures or ():
            style = "bold red" if figure.missed else ""
            console.print(printable(f"{report.host}: {figure}", style), soft_wrap=True)
    if console.is_terminal:
        console.print(_table(reports))
    else:
        console.print(*(Text(line(report)) for report in reports), sep="\n", soft_wrap=True)
    if footer:
        console.print(Text(footer, "dim"), soft_wrap=True)


def line(report: Report) -> str:
    cells = "".join(f"; {name.lower()}: {text}" for name, text in _cells(report).items())
    return f"{report.host}: {_OUTCOMES[report.outcome][0]}{cells}"


def _jitter(cpu: Jitter) -> str:
    return (
        f"CPU {cpu.cpu}, {'isolated' if cpu.isolated else 'housekeeping'}: wakes late by "
        f"p50 {cpu.p50}, p99 {cpu.p99}, p99.9 {cpu.p99_9}, max {cpu.max} µs "
        f"in {cpu.wakeups:,} tries; "
        f"{cpu.timer_interrupts_per_second:g} timer interrupts a second when busy"
    )


def _table(reports: Sequence[Report]) -> Table:
    rows = [_cells(report) for report in reports]
    columns = list(dict.fromkeys(name for row in rows for name in row))
    table = Table("Host", "Result", *columns, box=box.SIMPLE_HEAD)
    for report, row in zip(reports, rows, strict=True):
        cells = (Text(row.get(name, "")) for name in columns)
        table.add_row(Text(report.host), Text(*_OUTCOMES[report.outcome]), *cells)
    return table


def _cells(report: Report) -> dict[str, str]:
    cells = {}
    if report.changes is not None:
        cells["Changes"] = str(len(report.changes))
    elif report.plan:
        cells["Plan"] = count(len(report.plan.changes), "change")
        if report.plan.reboots:
            cells["Plan"] += ", a reboot"
    if report.reboot:
        cells["Reboot"] = report.reboot
    if report.checks:
        results = Counter(check.result for check in report.checks)
        cells["Checks"] = ", ".join(f"{results[kind]} {kind}" for kind in Result if results[kind])
    verdict = _VERDICTS[report.verdict.outcome] if report.verdict else None
    if verdict or report.burn_in:
        cells["Burn-in"] = ", ".join(filter(None, (verdict, report.burn_in)))
    if report.bench:
        cells["Bench"] = report.bench
    return cells
