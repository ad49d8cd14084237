"""Enabling a running service that has aliases, which can corrupt systemd's own state."""

import pytest

from tests.support.sites import write

pytestmark = pytest.mark.system

OWN = {"provision_roles": ["own"]}
RUNNING = "plain template@one second"
STATES = f"systemctl show --property=MainPID,ActiveState {RUNNING} dependent"


def aliases(unit):
    """With twenty, one is almost sure to overwrite the service's state."""
    return " ".join(f"alias{number}-{unit}.service" for number in range(20))


def put_service(node, name, unit="", install=""):
    text = f"[Unit]\n{unit}\n[Service]\nExecStart=sleep 1d\n[Install]\nWantedBy=multi-user.target"
    node.put(f"/etc/systemd/system/{name}.service", f"{text}\n{install}\n")


def apply(node, tasks):
    write(node.lab, {"roles/own/tasks/main.yml": tasks})
    return node.run("apply", "--yes", "--role=own", **OWN)


def test_nothing_is_lost_or_restarted_and_the_next_boot_has_the_aliases(node):
    for name in ("plain", "template@", "second", "stopped"):
        put_service(node, name, install=f"Alias={aliases(name)}")
    put_service(node, "first", install="Also=second.service")
    mentioned = " ".join(map(aliases, [*RUNNING.split(), "stopped"]))
    put_service(node, "dependent", f"Requires=plain.service\nAfter={mentioned}")
    before = node.sh(f"systemctl start {RUNNING} dependent; {STATES}")
    enabled = ("plain", "template@one", "first", "stopped")
    tasks = "".join(f"- service: {{name: {name}, enabled: true}}\n" for name in enabled)

    apply(node, tasks).expect(0)
    assert node.sh(f"systemctl daemon-reload; {STATES}") == before
    assert node.sh("systemctl show --property=Id --value alias0-stopped") == "stopped.service"
    node.run("plan", "--check", "--role=own", **OWN).expect(0)

    node.run("reboot", "--yes").expect(0)
    node.sh(f"for name in {RUNNING}; do systemctl is-active alias0-$name; done")


def test_a_role_can_use_a_postponed_alias_and_an_undo_leaves_no_mask(node):
    put_service(node, "db", install="Alias=sql.service")
    put_service(node, "app", "Requires=sql.service")
    put_service(node, "slow", "After=sql.service", "[Service]\nExecStartPre=sleep 1h")
    process = "systemctl show --property=MainPID --value db"
    first = node.sh(f"systemctl start db; systemctl start --no-block slow; {process}")
    tasks = """
        - service: {name: db, enabled: true}
        - service: {name: slow, enabled: true}
        - {copy: {dest: /etc/db.conf, content: new}, notify: restart}
        - service: {name: sql, state: started}
    """
    restart = "- {name: restart, service: {name: sql, state: restarted}}"
    write(node.lab, {"roles/own/handlers/main.yml": restart})
    apply(node, tasks).expect(0)
    assert node.sh(process) not in (first, "0")

    node.run("undo", "--yes", **OWN).expect(0)
    assert node.sh("systemctl show --property=LoadState --value sql") == "not-found"
    assert node.sh("systemctl show --property=ActiveState --value slow") == "activating"

    needing = apply(node, tasks + "    - service: {name: app, state: started}").expect(1)
    assert "alias sql.service, which works after a reboot" in " ".join(needing.text.split())
