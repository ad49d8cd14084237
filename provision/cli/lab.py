"""provision lab: disposable nodes to try things on."""

import os
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(help="Disposable nodes to try things on (Linux, root).", no_args_is_help=True)

Directory = Annotated[Path, typer.Argument(metavar="DIR", help="The lab's directory.")]


@app.command()
def up(
    directory: Directory,
    nodes: Annotated[int, typer.Option(metavar="N", help="How many nodes.")] = 1,
    vm: Annotated[
        bool, typer.Option("--vm", help="Virtual machines that boot through GRUB, not containers.")
    ] = False,
    uefi: Annotated[
        bool,
        typer.Option(
            "--uefi",
            help="With --vm: as an installer leaves a server, with Secure Boot, LVM and netplan.",
        ),
    ] = False,
    os_name: Annotated[
        str | None,
        typer.Option(
            "--os",
            metavar="OS",
            help="ubuntu-22.04, ubuntu-24.04, ubuntu-26.04, debian-12 or debian-13.",
            show_default="ubuntu-24.04 on Ubuntu, else debian-13",
        ),
    ] = None,
) -> None:
    """Start fresh nodes node1, node2, ... and write DIR/hosts.yml."""
    from provision.lab import site

    inventory = site.up(directory, nodes, vm, os_name, report=typer.echo, uefi=uefi)
    typer.echo(f"The inventory is {inventory}")


@app.command()
def down(directory: Directory) -> None:
    """Remove the lab's nodes, their disks and its files."""
    from provision.lab import site

    site.down(directory, report=typer.echo)


@app.command()
def ssh(
    directory: Directory,
    node: Annotated[str, typer.Argument(metavar="NODE", help="node1, node2, ...")],
    command: Annotated[
        list[str] | None, typer.Argument(metavar="[-- CMD]", help="Without one, a shell.")
    ] = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="If sshd was moved.")] = 22,
) -> None:
    """Log in to a node, as ssh does. The user has passwordless sudo."""
    from provision.lab.login import ssh_command

    argv = ssh_command(directory, node, command or (), port)
    os.execvp(argv[0], argv)
