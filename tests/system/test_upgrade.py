"""A node that the last release provisioned, in the hands of this one."""

import json
import subprocess
import sys

import pytest

from tests.support.nodes import CHECKOUT, new_key, provision
from tests.support.sites import write

pytestmark = pytest.mark.heavy

RELEASE = "6a74928"
ROLES = ("--role=base", "--role=hardening", "--role=tuning", "--role=web", "--role=burnin")
TASKS = """
    - copy: {dest: /srv/web.conf, content: "port 80\\n"}
    - lineinfile: {path: /etc/motd, line: Ask the owner first., create: true}
    - copy: {dest: /etc/security/limits.d/web.conf, content: "root soft nofile 2048\\n"}
    - sysctl: {name: vm.swappiness, value: "1"}
"""


def released(folder):
    """The path of that release's own command."""
    folder.mkdir()
    archive = subprocess.check_output(["git", "-C", CHECKOUT, "archive", RELEASE])
    subprocess.run(["tar", "-xC", folder], input=archive, check=True)
    program = folder / "run"
    main = "from provision.cli.main import main; main()"
    program.write_text(f'#!/bin/sh\nPYTHONPATH={folder} exec {sys.executable} -Pc "{main}" "$@"\n')
    program.chmod(0o755)
    return program


def provision_with_the_release(node, folder):
    _, key = new_key(folder)
    users = [{"name": "ann", "sudo": "passwordless", "keys": [key]}]
    settings = {"base_users": users, "provision_roles": ["web"], "hardening_ssh_port": 2222}
    write(node.lab, {"roles/web/tasks/main.yml": TASKS, "group_vars/all.yml": json.dumps(settings)})
    node.put("/srv/web.conf", "port 1\n")
    arguments = node.arguments("apply", "--yes", *ROLES, burnin_duration="5s")
    provision(*arguments, home=node.home, program=released(folder / "release")).expect(0)
    node.port = 2222


def ledger_of(node):
    return json.loads(node.sh("cat /var/lib/provision/ledger.json"))


def test_it_opens_whole_gains_its_identity_and_keeps_its_burn_in(node, tmp_path):
    provision_with_the_release(node, tmp_path)
    old, runs = ledger_of(node), node.sh("ls /var/lib/provision/burnin")
    assert old["version"] == 1

    plan = node.run("plan", "--json", *ROLES).expect(0).json["node1"]["plan"]
    assert (plan["consents"], plan["burn_in_seconds"]) == ([], None)
    assert "burn-in: pass" in node.run("apply", "--yes", *ROLES).expect(0).out
    assert node.sh("ls /var/lib/provision/burnin") == runs
    new = ledger_of(node)
    assert new["node"] == {"name": "node1", "machine_id": node.sh("cat /etc/machine-id")}
    withdrawn = {change["key"] for change in plan["changes"] if change["action"] == "withdraw"}
    reversible = {key for key, entry in old["resources"].items() if entry["before"] is not None}
    assert reversible - new["resources"].keys() <= withdrawn
    node.run("plan", "--check", *ROLES).expect(0)

    write(node.lab, {"roles/web/tasks/main.yml": "[]"})
    node.run("apply", "--yes", "--role=web").expect(0)
    assert node.sh("cat /srv/web.conf") == "port 1"
    assert (
        node.sh("cat /etc/motd /etc/security/limits.d/* | grep -c 'owner first\\|2048' || :") == "0"
    )
    assert node.admits("ann", tmp_path / "key", 2222)
