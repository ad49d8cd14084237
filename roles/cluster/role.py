"""For the members of a group: names, the fabric, trust among peers, and a host file."""

from collections.abc import Iterator

from provision.api import Item, Node, Site
from provision.api.cluster import Cluster, load_cluster
from provision.api.firewall import Opening, admit

from .settings import Settings

__all__ = ["Settings", "load", "resources"]


def load(site: Site, settings: Settings) -> Cluster | None:
    return load_cluster(site)


def resources(node: Node, settings: Settings) -> Iterator[Item]:
    if settings.group is None:
        return
    cluster: Cluster = node.inputs["cluster"]
    if sources := [peer.address for peer in cluster.peers]:
        yield from admit(node, "cluster", [Opening(sources=sources, interface=settings.interface)])
