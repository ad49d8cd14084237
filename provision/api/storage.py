"""Where other roles keep models."""

from provision.api.node import Node


def model_store(node: Node) -> str | None:
    """The model disk's mount point. A unit that uses it needs RequiresMountsFor= on it."""
    storage = node.settings["storage"]
    return storage.mount.rstrip("/") if storage.disk else None
