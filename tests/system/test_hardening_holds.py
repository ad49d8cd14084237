"""Hardening stays in effect when other services restart, and breaks nothing of the user's."""

import json

import pytest

from provision.api import File, Service
from provision.engine.blueprint import draw
from provision.engine.roles import load_role
from tests.support.nodes import wait_until
from tests.support.rigs import node_of

pytestmark = pytest.mark.system

HARDENING = ("--yes", "--role", "hardening")
# As Ubuntu's: it turns dumps on when it starts, and writes to the same setting when it stops.
APPORT = """[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/sh -c 'echo 2 > /proc/sys/fs/suid_dumpable'
ExecStop=/bin/sh -c 'echo 1 > /proc/sys/fs/suid_dumpable'
"""
# What a package's script does, such as MySQL's.
DROP_PRIVILEGES = "setpriv --reuid=nobody --regid=nogroup --clear-groups mktemp"


@pytest.fixture(scope="module")
def node(shared_node):
    shared_node.forgive_failed_logins()
    shared_node.run("apply", *HARDENING).expect(0)
    return shared_node


def test_a_package_script_that_drops_privileges_can_make_a_temporary_file(node):
    assert node.sh(DROP_PRIVILEGES).startswith("/tmp/tmp.")


def test_each_account_compiles_into_its_own_home(node):
    caches = node.sh(
        "printenv TORCHINDUCTOR_CACHE_DIR; su lab -c 'printenv TORCHINDUCTOR_CACHE_DIR'"
    )
    assert caches.split() == ["/root/.cache/torchinductor", "/home/lab/.cache/torchinductor"]


def test_libpam_tmpdir_goes_only_where_release_0_2_installed_it(node):
    node.install("libpam-tmpdir")
    assert node.attempt(DROP_PRIVILEGES).returncode
    assert "libpam-tmpdir" not in node.run("plan", *HARDENING[1:]).expect(0).out

    path = "/var/lib/provision/ledger.json"
    entry = {"before": None, "owes": [], "role": "hardening", "stage": "access"}
    ledger = json.loads(node.sh(f"cat {path}"))
    ledger["resources"]["pam-module:tmpdir"] = entry
    node.put(path, json.dumps(ledger), "600")
    node.run("apply", *HARDENING).expect(0)
    node.sh(DROP_PRIVILEGES)
    assert "pam-module:tmpdir" not in json.loads(node.sh(f"cat {path}"))["resources"]


def test_core_dumps_stay_off_whatever_apport_does(node):
    """A container has no sysctls of its own, so a file stands in, under an Ubuntu rig's units."""
    steps = draw(node_of("trader"), [load_role("hardening")]).steps
    for resource in (step.resource for step in steps):
        if isinstance(resource, File) and "systemd-sysctl" in resource.content:
            node.put(resource.name, resource.content)
        elif isinstance(resource, Service) and "sysctl" in resource.name:
            node.sh(f"systemctl enable {resource.name}")
    node.put("/etc/sysctl.d/zz-provision-hardening.conf", "fs.suid_dumpable = 0\n")
    node.put("/etc/systemd/system/apport.service", APPORT)
    node.sh("mount -t tmpfs none /proc/sys/fs; systemctl daemon-reload")
    try:
        for verb in ("start", "restart", "stop"):
            node.sh(f"systemctl {verb} apport; systemctl is-system-running --wait || true")
            assert node.sh("cat /proc/sys/fs/suid_dumpable") == "0", verb
    finally:
        node.sh("umount /proc/sys/fs")


def test_the_firewall_survives_whatever_nftables_does(node):
    node.sh(
        "systemctl enable --now nftables; systemd-run --unit=jupyter python3 -m http.server 8888"
    )
    wait_until(lambda: node.sh("ss -Hltn sport = 8888"), 20, "the listener's start")
    table = "nft --stateless list table inet provision"
    rules = node.sh(table)
    for command in (
        "systemctl reload nftables",
        "systemctl restart nftables",
        "DEBIAN_FRONTEND=noninteractive apt-get -qq install --reinstall nftables",
        "systemctl stop nftables",
    ):
        assert node.sh(f"{command} >/dev/null; {table}") == rules, command
    assert not node.answers_on(8888)
    node.sh("systemctl stop jupyter")
