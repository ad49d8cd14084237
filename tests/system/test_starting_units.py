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
CRASHING = "[Service]\nExecStart=false\nRestart=always\nRestartSec=1h\n"


def begin(node, name, text=SLOW, until="start-pre"):
    node.put(f"/etc/systemd/system/{name}.service", text)
    node.put(f"/etc/{name}.conf", "old")
    node.sh(f"systemctl start --no-block {name}")
    wait_until(lambda: state_of(node, name) == until, 30, f"{name} to be in {until}")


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
def test_it_is_stopped_when_a_role_wants_that(node, name, text, until):
    begin(node, name, text, until)
    apply(node, Unit(name, running=False))
    assert state_of(node, name) in ("dead", "failed")


def test_a_withdrawal_leaves_it_running(node):
    begin(node, "kept", ONCE_ENABLED)
    apply(node, Service("kept"))
    apply(node)
    assert state_of(node, "kept") == "running"
    assert node.sh("systemctl show --property=UnitFileState --value kept") == "disabled"
