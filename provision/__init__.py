"""Takes a GPU server from a fresh install to a hardened, tuned, burnt-in node."""

__version__ = "0.3.0"
