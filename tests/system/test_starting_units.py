"""Units that are still starting, as a server is while it loads its model."""

import pytest

from provision.api import File, Handler, Service, Stage, Unit
from tests.support.nodes import wait_until
from tests.support.partial import apply_partly

pytestmark = pytest.mark.system

# It reads its settings at once, and takes an hour to start unless they are the new ones.
SLOW = """[Service]
ExecStartPre=sh -c 'grep -q new /etc/%N.conf || sleep 1h'
ExecStart=sleep 1d
TimeoutStartSec=60
"""
ONCE_ENABLED = """[Service]
ExecStartPre=sh -c 'until test -e /etc/systemd/system/multi-user.target.wants/%n; do sleep 1; done'
ExecStart=sleep 1d
[Install]
WantedBy=multi-user.target
"""
RELOADING = """[Service]
ExecStartPre=sh -c 'until grep -q new /etc/%N.conf; do sleep 1; done; sleep 5'
ExecStart=sleep 1d
ExecReload=cp /etc/%N.conf /run/reloaded
"""
JOB = "[Service]\nType=oneshot\nExecStart=sleep 1h\nTimeoutStartSec=60\n"
CRASHING = "[Service]\nExecStart=false\nRestart=always\nRestartSec=1h\n"


def begin(node, name, text=SLOW, until="start-pre"):
    node.put(f"/etc/systemd/system/{name}.service", text)
    node.put(f"/etc/{name}.conf", "old")
    node.sh(f"systemctl start --no-block {name}")
    wait_for(node, name, until)


def wait_for(node, name, state):
    wait_until(lambda: state_of(node, name) == state, 30, f"{name} to be in {state}")


def state_of(node, name):
    return node.sh(f"systemctl show --property=SubState --value {name}")


def apply(node, *items):
    report = apply_partly(node, "tuning", lambda ours: lambda node, settings: items)
    assert report.error is None


@pytest.mark.parametrize(
    ("name", "restarter"),
    [
        ("served", lambda settings: Service("served", restart_on=[settings])),
        ("handled", lambda settings: Handler("restart handled", run_on=[settings])),
    ],
)
def test_new_settings_restart_it(node, name, restarter):
    begin(node, name)
    settings = File(f"/etc/{name}.conf", "new")
    apply(node, settings, Stage.SERVICES, restarter(settings))
    assert state_of(node, name) == "running"


@pytest.mark.parametrize(
    ("name", "text", "until"),
    [("loading", SLOW, "start-pre"), ("crashing", CRASHING, "auto-restart")],
    ids=["loading", "crashing"],
)
def test_a_role_stops_it_and_an_undo_starts_it_again(node, name, text, until):
    begin(node, name, text, until)
    apply(node, Unit(name, running=False))
    assert state_of(node, name) in ("dead", "failed")
    node.run("undo", "--yes").expect(0)
    wait_for(node, name, until)


def test_a_withdrawal_leaves_it_running(node):
    begin(node, "kept", ONCE_ENABLED)
    apply(node, Service("kept"))
    apply(node)
    assert state_of(node, "kept") == "running"
    assert node.sh("systemctl show --property=UnitFileState --value kept") == "disabled"


def test_an_undo_does_not_wait_for_it_to_start_with_its_old_settings(node):
    begin(node, "slow")
    settings = File("/etc/slow.conf", "new")
    apply(node, settings, Stage.SERVICES, Service("slow", restart_on=[settings]))
    node.run("undo", "--yes").expect(0)
    assert node.sh("cat /etc/slow.conf") == "old"
    wait_for(node, "slow", "start-pre")


def test_a_reload_is_not_lost(node):
    begin(node, "web", RELOADING)
    settings = File("/etc/web.conf", "new")
    apply(node, settings, Stage.SERVICES, Handler("reload web", run_on=[settings]))
    assert node.sh("cat /run/reloaded") == "new"


def test_a_job_in_progress_is_left_to_finish(node):
    begin(node, "backup", JOB, "start")
    invocation = "systemctl show --property=InvocationID --value backup"
    first, settings = node.sh(invocation), File("/etc/backup.conf", "new")
    restart = Handler("restart backup", run_on=[settings], only_if_running=True)
    apply(node, settings, Stage.SERVICES, restart)
    assert (node.sh(invocation), state_of(node, "backup")) == (first, "start")
