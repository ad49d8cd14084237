"""Hosts move independently."""

import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pexpect
import pytest

from tests.support.fabric import fit_card, run_on, write_inventory
from tests.support.nodes import finish, lab, provision

pytestmark = pytest.mark.system

_CAP = "[Service]\nCPUQuota=20%\n"
# Stands in for cloud-init: each node waits until the other has got this far too.
_MEETING = """#!/bin/sh
touch /run/here
until python3 -c 'import urllib.request as u; u.urlopen("http://{other}:8000/here")'
do sleep 0.2; done
"""


def test_hosts_run_in_parallel_and_an_unreachable_one_stops_no_other(tmp_path):
    with lab(tmp_path, 2) as nodes, socket.socket() as closed:
        for node, other in zip(nodes, reversed(nodes), strict=True):
            node.put("/usr/local/bin/cloud-init", _MEETING.format(other=other.address), "755")
            node.sh("systemd-run python3 -m http.server -d /run")
        closed.bind(("127.0.0.1", 0))
        inventory, home = nodes[0].inventory, nodes[0].home
        dead = ("dead", "--address", "127.0.0.1", "--port", closed.getsockname()[1], "--offline")
        provision("node", "add", *dead, "-i", inventory, home=home).expect(0)

        ran = provision("apply", "all", "-i", inventory, "--yes", "--role", "tuning", home=home)
        assert "dead: can't reach 127.0.0.1" in ran.expect(1).err
        assert "node1: ok; changes: 1" in ran.out
        assert "node2: ok; changes: 1" in ran.out


def test_members_that_take_turns_are_proven_together(tmp_path):
    with lab(tmp_path, 2) as nodes:
        for node in nodes:
            fit_card(node)
        write_inventory(nodes, nodes, cluster_mtu=9000)
        ran = run_on(nodes, "apply", "rack", "--yes", "--role", "cluster", "--forks", 1).expect(0)
        assert ran.out.count("checks: 5 passed, 1 not applicable") == 2
        assert nodes[0].sh("ping -c1 -Mdo -s8972 node2")


@pytest.fixture(scope="module")
def ten(tmp_path_factory):
    with lab(tmp_path_factory.mktemp("ten"), 10) as nodes:
        yield nodes


def log_of(text):
    return Path(re.search(r"Log: (\S+\.log)", text)[1]).read_text()


@pytest.mark.heavy
def test_a_failed_canary_leaves_the_rest_untouched(ten):
    before = [node.snapshot() for node in ten[1:]]
    ten[0].sh("mv /etc/os-release /root; echo ID=plan9 > /etc/os-release")
    ran = run_on(ten, "apply", "all", "--yes", "--role", "tuning", "--serial", 1).expect(1)
    ten[0].sh("mv /root/os-release /etc")
    assert "node2..node10 (9 hosts): not started, since the canary node1 failed" in ran.err
    assert [node.snapshot() for node in ten[1:]] == before
    assert "node2: connecting" not in log_of(ran.out)


@pytest.mark.heavy
def test_forks_bound_connections_across_the_question_and_no_burn_in_waits(tmp_path):
    with lab(tmp_path, 3) as nodes:
        for node in nodes:
            # They need only last.
            node.put("/etc/systemd/system/provision-burnin@.service.d/cap.conf", _CAP)
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda node: node.install("stress-ng"), nodes))
        options = ("--role", "burnin", "--forks", 2, "-eburnin_duration=1h")
        small = "-eburnin_memory_percent=1"
        child = nodes[0].spawn("apply", "all", "-i", nodes[0].inventory, *options, small)

        def connected_hosts():
            """While its login is being proved, a host has a second connection."""
            sockets = subprocess.check_output(["ss", "-Htnp", "state", "established"], text=True)
            ours = (line for line in sockets.splitlines() if f"pid={child.pid}," in line)
            return len({line.split()[3] for line in ours})

        child.expect("Apply this to 3 hosts")
        assert connected_hosts() == 0
        child.sendline("y")
        most = 0
        while child.expect(["of 1h", pexpect.TIMEOUT], timeout=0.5):
            most = max(most, connected_hosts())
        running = [node.sh("systemctl is-active 'provision-burnin@*'") for node in nodes]
        child.sendintr()
        assert (most, running, finish(child)) == (2, ["active"] * 3, 3), child.before


@pytest.mark.heavy
def test_eight_of_ten_finish_before_the_hanging_one_s_deadline(ten):
    dead, hanging = ten[0], ten[1]
    dead.attempt("systemctl poweroff")
    hanging.put("/usr/local/bin/cloud-init", "#!/bin/sh\nexec sleep 9999\n", "755")
    timeout = "-eprovision_command_timeout=150s"
    ran = run_on(ten, "apply", "all", "--yes", "--role", "tuning", timeout).expect(1)
    print(ran.text)
    assert "node1: can't reach" in ran.err
    assert "node2: cloud-init did not finish within 150 seconds" in ran.err
    assert "node3..node10 (8 hosts): ok; changes: 1" in ran.out
    until_the_deadline = log_of(ran.out).partition("node2: cloud-init did not finish")[0]
    assert all(f"{node.name}: finished" in until_the_deadline for node in ten[2:])
