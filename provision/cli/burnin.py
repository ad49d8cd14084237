"""provision burnin: start, status, stop and report."""

from pathlib import Path
from typing import Annotated

import typer

from provision.cli import options
from provision.errors import BadInput

app = typer.Typer(help="Stress the hardware and judge it.", no_args_is_help=True)


@app.command()
@options.with_common
def start(
    hosts: options.Hosts,
    common: options.Common,
    duration: Annotated[
        str | None, typer.Option(metavar="24h", help="How long.", show_default="burnin_duration")
    ] = None,
    detach: options.Detach = False,
    allow: options.Allow = None,
    verbose: options.Verbose = False,
) -> None:
    """Start a burn-in on the node and follow it. Ctrl-C leaves it running."""
    from provision.cli.running import running
    from provision.engine import burn_in
    from provision.sizing.duration import parse_duration

    seconds, allowed = None if duration is None else parse_duration(duration), options.harms(allow)
    jobs = common.jobs(hosts, with_inputs=False)
    with running("burnin", jobs, common, verbose=verbose) as fleet:
        fleet.each(lambda session: burn_in.start(session, seconds, allowed, detach=detach))


@app.command()
@options.with_common
def status(
    hosts: options.Hosts,
    common: options.Common,
    as_json: options.Json = False,
) -> None:
    """Show the latest burn-in's progress, or its verdict."""
    from provision.cli.running import running
    from provision.engine import burn_in

    jobs = common.jobs(hosts, with_inputs=False)
    with running("burnin", jobs, common, as_json=as_json) as fleet:
        fleet.each(burn_in.status)


@app.command()
@options.with_common
def stop(
    hosts: options.Hosts,
    common: options.Common,
) -> None:
    """Take the load off. A stopped run never passes."""
    from provision.cli.running import running
    from provision.engine import burn_in

    jobs = common.jobs(hosts, with_inputs=False)
    with running("burnin", jobs, common) as fleet:
        fleet.each(burn_in.stop)


@app.command()
@options.with_common
def report(
    common: options.Common,
    hosts: Annotated[str | None, typer.Argument(metavar="[HOSTS]")] = None,
    saved: Annotated[
        Path | None, typer.Option("--from", metavar="PATH", help="Judge a saved run instead.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Save each run here.")] = None,
    as_json: options.Json = False,
) -> None:
    """Judge the latest burn-in of each host, or a saved one."""
    from provision.cli.running import conclude, running
    from provision.engine import burn_in

    if saved and not (hosts or out):
        conclude([burn_in.report_saved(saved)], as_json=as_json)
    if saved or not hosts:
        raise BadInput("give HOSTS, with --out if you like, or --from PATH alone")
    jobs = common.jobs(hosts, with_inputs=False)
    if out:
        options.make_folder(out)
    with running("burnin", jobs, common, as_json=as_json) as fleet:
        fleet.each(lambda session: burn_in.report(session, out))
