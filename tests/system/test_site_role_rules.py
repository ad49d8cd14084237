"""What holds for any site role: order, quiet hours, sysctls, the fstab, and whose it is."""

import json
import shutil

import pytest

from tests.support.nodes import new_key, provision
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


@pytest.mark.parametrize(
    "task",
    [
        "lineinfile: {path: /etc/fstab, line: 'UUID=0000-1111 /data ext4 defaults 0 2'}",
        pytest.param(
            "copy: {dest: /etc/fstab, content: 'tmpfs /data tmpfs nofial'}", marks=pytest.mark.heavy
        ),
        pytest.param(
            """command: sh -c 'echo /dev/sdz1 /data >> /etc/fstab; touch /made' creates=/made""",
            marks=pytest.mark.heavy,
        ),
    ],
)
def test_an_fstab_entry_that_would_stop_the_boot_is_refused(shared_node, task):
    before = shared_node.sh("cat /etc/fstab")
    assert "/data would stop the next boot" in apply(shared_node, "disk", f"- {task}").expect(1).err
    assert shared_node.sh("cat /etc/fstab") == before


@pytest.mark.heavy
def test_an_fstab_entry_that_would_hide_the_logins_keys_is_refused(shared_node):
    node, task = shared_node, "- lineinfile: {path: /etc/fstab, line: '%s'}"
    before = node.sh("mkdir /srv/homes; cat /etc/fstab")
    for line in ("tmpfs /home tmpfs defaults", bind := "/srv/homes /home none bind,nofail"):
        error = apply(node, "homes", task % line).expect(1).err
        assert "would hide /home/lab/.ssh/authorized_keys" in error
        assert node.sh("cat /etc/fstab") == before
    node.sh("cp -a /home/. /srv/homes")
    apply(node, "homes", task % bind).expect(0)
    apply(node, "homes", "[]").expect(0)
    assert node.sh("cat /etc/fstab") == before


@pytest.mark.heavy
def test_a_withdrawal_that_would_shut_the_login_out_at_sshds_next_start_is_undone(node):
    drop_in = "/etc/ssh/sshd_config.d/keys.conf"
    node.sh("install -D -m 644 ~lab/.ssh/authorized_keys /etc/ssh/keys/lab")
    task = f"- copy: {{dest: {drop_in}, content: 'AuthorizedKeysFile /etc/ssh/keys/%u'}}"
    apply(node, "keys", task).expect(0)
    node.sh("mv ~lab/.ssh/authorized_keys /root/keys")
    apply(node, "keys", "[]").expect(1)
    assert "/etc/ssh/keys" in node.sh(f"cat {drop_in}")
    assert node.admits()
    node.sh("mv /root/keys ~lab/.ssh/authorized_keys")
    assert "restart sshd" in apply(node, "keys", "[]").expect(0).text
    node.sh(f"test ! -e {drop_in}")


@pytest.mark.heavy
def test_an_fstab_entry_that_mounts_or_has_nofail_is_written(shared_node):
    lines = ["tmpfs /scratch tmpfs size=1m 0 0", "UUID=0000-1111 /data ext4 nofail 0 2"]
    task = "- {lineinfile: {path: /etc/fstab, line: '{{ item }}'}, loop: %s}"
    apply(shared_node, "disk", task % lines).expect(0)
    assert shared_node.sh("tail -2 /etc/fstab").splitlines() == lines


def test_another_site_withdraws_nothing_without_consent(shared_node, tmp_path):
    node, both = shared_node, "- copy: dest=/srv/one content=1\n- copy: dest=/srv/two content=2"
    apply(node, "pair", both).expect(0)
    write(tmp_path, {"roles/pair/tasks/main.yml": both.splitlines()[0]})
    shutil.copy(node.inventory, tmp_path)
    there = ("node1", "-i", tmp_path / "hosts.yml", "--role=pair", "-eprovision_roles=[pair]")

    refused = provision("apply", *there, "--yes", home=node.home).expect(2).err
    assert f"{node.inventory} (--allow other-site)" in refused
    assert node.sh("cat /srv/two") == "2"
    provision("apply", *there, "--yes", "--allow=other-site", home=node.home).expect(0)
    assert node.sh("ls /srv/one /srv/two 2>/dev/null || :") == "/srv/one"


@pytest.mark.heavy
def test_a_second_inventory_takes_no_administrators_key(node, tmp_path):
    key, public = new_key(tmp_path)
    users = [{"name": "ann", "sudo": "passwordless", "keys": [public]}]
    write(tmp_path, {"repo/group_vars/all.yml": json.dumps({"base_users": users})})
    (tmp_path / "repo/home").mkdir()
    base = node.arguments("apply", "--yes", "--role=base")
    provision(*base, home=tmp_path / "repo/home").expect(0)
    assert node.admits("ann", key)

    assert "--allow other-site" in provision(*base, home=node.home).expect(2).err
    assert node.admits("ann", key)
    skipped = node.run("plan", "--skip=base", "--role=tuning").expect(0).out
    assert "base: note: it is skipped, and what it installed stays on the node" in skipped


@pytest.mark.heavy
def test_an_accounts_last_key_goes_only_with_consent(shared_node, tmp_path):
    node, (key, public) = shared_node, new_key(tmp_path)
    node.sh("useradd -m -s /bin/bash -p '*' keyed; install -d -o keyed ~keyed/.ssh")
    node.put("/etc/sudoers.d/keyed", "keyed ALL=(ALL) NOPASSWD:ALL\n", "440")
    task = f"- copy: {{dest: /home/keyed/.ssh/authorized_keys, content: '{public}', mode: '0644'}}"
    apply(node, "keys", task).expect(0)
    for tasks in ("[]", "- file: {path: /home/keyed/.ssh/authorized_keys, state: absent}"):
        assert "end SSH logins for keyed" in apply(node, "keys", tasks).expect(2).err
    assert node.admits("keyed", key)
    apply(node, "keys", "[]", "--allow=lock-accounts").expect(0)
    assert node.sh("ls ~keyed/.ssh") == ""


@pytest.mark.heavy
def test_a_secret_s_hidden_diff_neither_hides_nor_invents_the_loss_of_a_last_key(
    shared_node, tmp_path
):
    node, path = shared_node, "/home/quiet/.ssh/authorized_keys"
    (_, old), (key, new) = (new_key(tmp_path, name) for name in ("old", "new"))
    node.sh("useradd -m -s /bin/bash -p '*' quiet; install -d -o quiet ~quiet/.ssh")
    node.put("/etc/sudoers.d/quiet", "quiet ALL=(ALL) NOPASSWD:ALL\n", "440")
    node.put(path, f"{old}\n")
    removal = f"- {{lineinfile: {{path: {path}, regexp: ssh-ed, state: absent}}, no_log: true}}"
    assert "end SSH logins for quiet" in apply(node, "hushed", removal).expect(2).err
    rotation = f"- {{copy: {{dest: {path}, content: '{new}', mode: '0644'}}, no_log: true}}"
    apply(node, "hushed", rotation).expect(0)
    assert node.admits("quiet", key)
