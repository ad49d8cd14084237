"""provision init."""

import shlex
from pathlib import Path
from typing import Annotated

import typer


def init(
    folder: Annotated[
        Path, typer.Argument(metavar="[DIR]", help="Made if need be.", show_default="here")
    ] = Path(),
) -> None:
    """Start a site folder with a commented inventory. Nothing is overwritten."""
    from provision.inventory.starter import start_site

    print(f"Wrote {start_site(folder)}.")
    enter = "" if folder.resolve() == Path.cwd() else f"cd {shlex.quote(str(folder))} && "
    print(f"Next: {enter}provision node add gpu1 --address ADDRESS --user USER --group gpu")
