"""Enabling a running service that has aliases, which can corrupt systemd's own state."""

import pytest

from tests.support.sites import write

pytestmark = pytest.mark.system

RUNNING = "plain template@one second"
STATES = f"systemctl show --property=MainPID,ActiveState {RUNNING} dependent"


def aliases(unit):
    """With twenty, one is almost sure to overwrite the service's state."""
    return " ".join(f"alias{number}-{unit}.service" for number in range(20))


def put_service(node, name, unit="", install=""):
    text = f"[Unit]\n{unit}\n[Service]\nExecStart=sleep 1d\n[Install]\nWantedBy=multi-user.target"
    node.put(f"/etc/systemd/system/{name}.service", f"{text}\n{install}\n")


def test_nothing_is_lost_or_restarted_and_the_next_boot_has_the_aliases(node):
    for name in ("plain", "template@", "second", "stopped"):
        put_service(node, name, install=f"Alias={aliases(name)}")
    put_service(node, "first", install="Also=second.service")
    mentioned = " ".join(map(aliases, [*RUNNING.split(), "stopped"]))
    put_service(node, "dependent", f"Requires=plain.service\nAfter={mentioned}")
    before = node.sh(f"systemctl start {RUNNING} dependent; {STATES}")
    enabled = ("plain", "template@one", "first", "stopped")
    tasks = "".join(f"- service: {{name: {name}, enabled: true}}\n" for name in enabled)
    write(node.lab, {"roles/own/tasks/main.yml": tasks})
    own = {"provision_roles": ["own"]}

    node.run("apply", "--yes", "--role=own", **own).expect(0)
    assert node.sh(f"systemctl daemon-reload; {STATES}") == before
    assert node.sh("systemctl show --property=Id --value alias0-stopped") == "stopped.service"
    node.run("plan", "--check", "--role=own", **own).expect(0)

    node.run("reboot", "--yes").expect(0)
    node.sh(f"for name in {RUNNING}; do systemctl is-active alias0-$name; done")
