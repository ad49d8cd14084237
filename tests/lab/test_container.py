import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from provision.errors import BadInput
from provision.lab import controller, login, site
from tests.conftest import NODE_OS
from tests.lab.support import address, lab, on, reboot, traces

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def labs(tmp_path_factory):
    """Two labs, made at the same moment by commands that have since exited."""
    parent = tmp_path_factory.mktemp("labs")
    pair, single = parent / "Zoë's lab, no: 1", parent / "other"
    try:
        with ThreadPoolExecutor() as pool:
            started = [
                pool.submit(lab, "up", pair, "--nodes", 2, "--os", NODE_OS),
                pool.submit(lab, "up", single, "--os", NODE_OS, umask=0o077),
            ]
        for future in started:
            assert future.result().returncode == 0, future.result().stderr
        yield pair, single
    finally:
        site.down(pair)
        site.down(single)
    assert traces(pair) + traces(single) == []
    assert list(parent.iterdir()) == []


@pytest.fixture(scope="module")
def pair(labs):
    return labs[0]


def test_every_node_of_two_labs_has_its_own_identity(labs):
    pair, single = labs
    nodes = [(pair, "node1"), (pair, "node2"), (single, "node1")]
    command = "hostname --fqdn; cat /etc/machine-id; cut -d' ' -f2 /etc/ssh/*ed25519_key.pub"
    names, ids, keys = zip(*(on(*node, command).split() for node in nodes), strict=True)
    assert names == ("node1", "node2", "node1")
    assert len(set(ids)) == len(set(keys)) == len({address(*node) for node in nodes}) == 3


def test_a_node_boots_cleanly_under_any_umask(labs):
    assert on(labs[1], "node1", "systemctl is-system-running") == "running"
    assert on(labs[1], "node1", "stat -c %a / /etc /etc/ssh /etc/hosts").split() == [
        *("755", "755", "755", "644")
    ]


def test_ansible_reaches_the_nodes(pair, tmp_path):
    ansible = Path(sys.executable).with_name("ansible")
    # Ansible takes a path with a comma for a list of hosts, so this one is relative.
    done = subprocess.run(
        [ansible, "all", "-i", "hosts.yml", "-m", "ping", "--become"],
        cwd=pair,
        env={**os.environ, "ANSIBLE_HOME": str(tmp_path), "ANSIBLE_SSH_ARGS": "-C"},
        input="",
        capture_output=True,
        text=True,
    )
    assert done.stdout.count('"ping": "pong"') == 2, done.stdout + done.stderr


def test_ssh_passes_stdin_quoting_and_the_exit_code(pair):
    done = lab("ssh", pair, "node2", "--", "cat;", "echo", "-n", "'a  b';", "exit 7", stdin="in\n")
    assert (done.returncode, done.stdout, done.stderr) == (7, "in\na  b", "")


def test_ssh_suggests_the_nearest_node(pair):
    with pytest.raises(BadInput, match='Did you mean "node2"'):
        login.ssh_command(pair, "nod2")


def test_any_port_is_open_to_the_controller_and_to_peers(pair):
    on(pair, "node1", "sudo systemd-run /usr/sbin/sshd -D -p 2222")
    assert lab("ssh", pair, "node1", "--port", 2222, "--", "hostname").stdout == "node1\n"
    target = address(pair, "node1")
    with socket.create_connection((target, 2222), timeout=10) as connection:
        assert connection.recv(4) == b"SSH-"
    assert on(pair, "node2", f"head -c 4 < /dev/tcp/{target}/2222") == "SSH-"


def test_apt_installs_without_an_update(pair):
    install = "sudo apt-get install -qq hello > /dev/null && hello"
    assert on(pair, "node1", install) == "Hello, world!"
    assert on(pair, "node2", "command -v hello || echo absent") == "absent"


def test_the_pci_bus_is_empty_and_takes_stand_ins(pair):
    if not Path("/sys/bus/pci/devices").is_dir():
        pytest.skip("this machine has no PCI bus to hide")
    assert on(pair, "node1", "cd /sys/bus/pci/devices && sudo mkdir card && ls") == "card"


def test_a_reboot_keeps_the_disk_and_forgets_the_rest(pair):
    on(pair, "node2", "touch kept; sudo ip link add forgotten type bridge")
    machine_id = on(pair, "node2", "cat /etc/machine-id")
    reboot(pair, "node2", seconds=60)
    assert on(pair, "node2", "ls; cat /etc/machine-id").split() == ["kept", machine_id]
    assert "forgotten" not in on(pair, "node2", "ip link")


def test_a_second_up_is_refused_and_harms_nothing(pair):
    before = (pair / "hosts.yml").read_text()
    with pytest.raises(BadInput, match="already holds a lab"):
        site.up(pair)
    assert (pair / "hosts.yml").read_text() == before
    assert on(pair, "node1", "sudo id -u") == "0"


def test_a_node_uses_an_apt_proxy_on_the_controllers_loopback(directory, labs, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        proxy.settimeout(30)
        port = proxy.getsockname()[1]
        # `labs` has built the image, which this proxy could not serve.
        monkeypatch.setattr(
            controller, "apt_proxies", lambda _: {"http": f"http://127.0.0.1:{port}"}
        )
        site.up(directory)
        on(directory, "node1", "sudo systemd-run apt-get update")
        with proxy.accept()[0] as connection:
            assert connection.recv(11) == b"GET http://"
