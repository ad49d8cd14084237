"""What holds for any site role: order, quiet hours, sysctls, the fstab, and whose it is."""

import pytest

from tests.support.sites import write

pytestmark = pytest.mark.system

TRADER = """
    - copy:
        dest: /etc/systemd/system/trader.service
        content: "[Service]\\nExecStart=/bin/sleep infinity\\n"
    - service: {name: trader, state: started}
    - {copy: {dest: /etc/security/limits.d/t.conf, content: "root soft nofile {{ files }}\\n"},
       notify: again}
    - {copy: {dest: /etc/pam.d/trader, content: "# {{ pam }}\\n"}, notify: again}
"""


def run(node, command, role, tasks, *more, **settings):
    write(node.lab, {f"roles/{role}/tasks/main.yml": tasks})
    return node.run(command, "--role", role, *more, provision_roles=[role], **settings)


def apply(node, role, tasks, *more, **settings):
    return run(node, "apply", role, tasks, "--yes", *more, **settings)


def test_a_handler_waits_for_its_roles_tasks_and_for_quiet_hours(shared_node):
    node, process = shared_node, "systemctl show --value -p MainPID trader"
    handler = "- {name: again, command: systemctl restart trader}"
    write(node.lab, {"roles/trader/handlers/main.yml": handler})
    first = apply(node, "trader", TRADER, "-v", files=1024, pam=1).expect(0)
    assert "proving that lab can log in" in first.text
    before = node.sh(process)
    for changed in ({"files": 2048, "pam": 1}, {"files": 1024, "pam": 2}):
        held = apply(node, "trader", TRADER, base_quiet_hours="00:00-24:00 UTC", **changed)
        assert "--allow quiet-hours" in held.expect(2).err
    assert node.sh(process) == before != "0"


def test_a_sysctl_is_read_at_boot_and_a_mistyped_one_is_an_error(shared_node):
    node, task = shared_node, "- sysctl: {name: %s, value: '1'}"
    assert (
        'Did you mean "vm.swappiness"' in apply(node, "knob", task % "vm.swapiness").expect(1).err
    )
    assert node.attempt("grep -rs swapiness /etc/sysctl*").stdout == b""

    apply(node, "knob", task % "net.ipv4.tcp_ecn").expect(0)
    read_at_boot = node.sh("/usr/lib/systemd/systemd-sysctl --cat-config")
    assert "net.ipv4.tcp_ecn=1" in read_at_boot.replace(" ", "").splitlines()
    apply(node, "knob", "[]").expect(0)
    assert node.attempt("grep -rs tcp_ecn /etc/sysctl*").stdout == b""


def test_a_plan_is_json_though_the_nodes_file_is_latin_1(shared_node):
    shared_node.put("/srv/l1.conf", b"caf\xe9\n")
    ran = run(shared_node, "plan", "text", "- copy: dest=/srv/l1.conf content=x", "--json")
    (change,) = ran.expect(0).json["node1"]["plan"]["changes"]
    assert change["key"] == "file:/srv/l1.conf"
