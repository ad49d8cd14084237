"""Release 0.1.0 made each environment a plain folder, where there is now a link."""

from pathlib import Path


def set_aside(generation: Path) -> Path:
    """Where that folder goes when `generation` takes its place."""
    return generation.with_name("first")
