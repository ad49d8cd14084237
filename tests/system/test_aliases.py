"""Enabling a running service that has aliases, which can corrupt systemd's own state."""

import pytest

from tests.support.sites import write

pytestmark = pytest.mark.system

# With eight, one is almost sure to overwrite the service's state.
ALIASES = " ".join(f"alias{number}.service" for number in range(8))
UNIT = f"""[Service]
ExecStart=/usr/bin/sleep 1d
[Install]
WantedBy=multi-user.target
Alias={ALIASES}
"""
MAIN_PROCESS = "systemctl show --property=MainPID --value aliased"


def enable(node):
    write(node.lab, {"roles/own/tasks/main.yml": "- service: {name: aliased, enabled: true}"})
    node.run("apply", "--yes", "--role=own", provision_roles=["own"]).expect(0)
    assert node.sh("systemctl is-enabled aliased; systemctl is-active alias0") == "enabled\nactive"


def test_it_is_restarted_only_if_systemd_would_lose_it(node):
    node.put("/etc/systemd/system/aliased.service", UNIT)
    first = node.sh(f"systemctl start aliased; {MAIN_PROCESS}")
    enable(node)
    assert node.sh(MAIN_PROCESS) == first

    node.sh(f"systemctl disable aliased; systemd-run --property='After={ALIASES}' sleep 2d")
    enable(node)
    assert node.sh("pgrep --full --exact '/usr/bin/sleep 1d'") == node.sh(MAIN_PROCESS) != first
