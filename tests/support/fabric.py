"""A second network card for lab nodes, and an inventory that makes a cluster of them."""

import contextlib
import subprocess
from pathlib import Path

import yaml

from provision.lab.record import Lab
from tests.support.nodes import provision

_CONNECT = """
import socket, sys
try:
    socket.create_connection((sys.argv[1], int(sys.argv[2])), 3)
except OSError:
    sys.exit(7)
"""


def on_switch(node, *argv):
    """In the lab's own network namespace."""
    return subprocess.run(
        ["ip", "netns", "exec", Lab.at(node.lab).name, *map(str, argv)], check=True
    )


def fit_card(node):
    """fab0, down and bare, on a second switch that takes jumbo frames. A reboot unplugs it."""
    inode = node.sh("stat -Lc %i /proc/1/ns/net")
    pid = next(p.name for p in Path("/proc").glob("[0-9]*") if _namespace(p) == f"net:[{inode}]")
    on_switch(
        node,
        "sh",
        "-ec",
        "test -e /sys/class/net/fabric || ip link add fabric up type bridge; "
        f"ip link delete {port_of(node)} 2>/dev/null || true; "
        f"ip link add {port_of(node)} mtu 9000 master fabric up "
        f"type veth peer fab0 mtu 1500 netns {pid}",
    )


def _namespace(process):
    """Only of an init, which outlasts this look."""
    with contextlib.suppress(OSError):
        if (process / "comm").read_text() == "systemd\n":
            return str((process / "ns/net").readlink())
    return None


def port_of(node):
    return f"fab-{node.name}"


def fabric_address(node):
    return f"10.99.0.{node.name.removeprefix('node')}"


def reaches(node, address, port):
    done = node.attempt(f"python3 - {address} {port}", _CONNECT.encode())
    assert done.returncode in (0, 7), done.stderr
    return done.returncode == 0


def write_inventory(nodes, members, outsiders=(), **variables):
    """Every node's fabric address is set beforehand, as an address plan would."""
    lab = yaml.safe_load(nodes[0].inventory.read_text())["all"]
    hosts = {n.name: {**n.variables, "cluster_address": f"{fabric_address(n)}/24"} for n in nodes}
    cluster = {"cluster_group": "rack", "cluster_interface": "fab0", "cluster_peer_timeout": "1s"}
    rack = {"hosts": {node.name: None for node in members}, "vars": {**cluster, **variables}}
    present = {node.name: hosts[node.name] for node in (*members, *outsiders)}
    document = {"all": {"vars": lab["vars"], "hosts": present, "children": {"rack": rack}}}
    nodes[0].inventory.write_text(yaml.safe_dump(document, sort_keys=False))


def run_on(nodes, command, hosts, *more):
    return provision(command, hosts, *more, "-i", nodes[0].inventory, home=nodes[0].home)
