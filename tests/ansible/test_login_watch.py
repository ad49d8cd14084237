"""Playbooks that would lock the user out, run by the real Ansible."""

import signal
import subprocess
import time

import pytest

from tests.support.nodes import PROVISION, environment, kill_after, wait_until
from tests.support.playbooks import playbook

pytestmark = pytest.mark.system
heavy = pytest.mark.heavy

KEYS = "/home/lab/.ssh/authorized_keys"
EMPTY_KEYS = f"copy: {{dest: {KEYS}, content: ''}}"
DROP_ALL = "table inet wall { chain in { type filter hook input priority 0; policy drop; }; }"
NOBODY = "copy: {dest: /etc/ssh/sshd_config.d/0.conf, content: AllowUsers nobody}"
STATE = (
    f"cat {KEYS} /etc/nftables.conf; ls /etc/ssh/sshd_config.d /etc/sudoers.d; id lab; sshd -T; "
    "nft list ruleset | sed -n /drop/p; systemctl is-enabled ssh nftables || true"
)
WATCH = "/var/lib/provision/login-watch /etc/systemd/system/provision-login-watch.service"
HARMS = {
    "broken sshd": [
        "lineinfile: {path: /etc/ssh/sshd_config, line: Nonsense yes}",
        "service: {name: ssh, state: restarted}",
    ],
    "sshd not restarted": [NOBODY],
    "sshd disabled": ["service: {name: ssh, enabled: false}"],
    "sshd lost by systemd": [
        "shell: d=/run/systemd/system/ssh.service.d; mkdir $d; "
        r"printf '[Service]\nKillMode=none' > $d/a.conf; systemctl daemon-reload; "
        "systemctl stop ssh; rm -r $d; systemctl daemon-reload"
    ],
    # With eight aliases, one is almost sure to overwrite its state.
    "sshd overwritten by an alias": [
        "shell: cd /run/systemd/system; names=$(seq -s ' ' -f alias%g.service 8); "
        'systemd-run -p After="$names" sleep 1h; '
        "for name in $names; do ln -s /usr/lib/systemd/system/ssh.service $name; done; "
        "systemctl daemon-reload",
        NOBODY,
    ],
    "no sudo rule": ["shell: rm -r /etc/sudoers.d; gpasswd -d lab sudo || true"],
    "no sudo package": ["shell: SUDO_FORCE_REMOVE=yes dpkg --purge --force-all sudo"],
    "nologin": ["copy: {dest: /run/nologin, content: closed}"],
    "no account": ["user: {name: lab, state: absent, remove: true, force: true}"],
    "no keys": [EMPTY_KEYS],
    "PAM denies": ["copy: {dest: /etc/pam.d/sshd, content: account required pam_deny.so}"],
    "all dropped": [f"command: nft '{DROP_ALL}'"],
    "all dropped by iptables": ["iptables: {chain: INPUT, policy: DROP}"],
    "all dropped at boot": [
        f"copy: {{dest: /etc/nftables.conf, content: '{DROP_ALL}'}}",
        "service: {name: nftables, enabled: true}",
    ],
}
QUICK = ("sshd not restarted",)


@pytest.fixture(scope="module")
def box(shared_node):
    shared_node.install("nftables", "iptables")
    # Otherwise the test's own attempts would keep it out for longer than the playbook does.
    shared_node.forgive_failed_logins()
    return shared_node


def is_unwatched(node):
    return not node.attempt(f"ls -d {WATCH}").stdout


@pytest.mark.parametrize("harm", [h if h in QUICK else pytest.param(h, marks=heavy) for h in HARMS])
def test_the_old_login_works_within_90_seconds_and_the_run_fails(box, harm):
    before = box.sh(STATE)
    arguments = box.arguments("apply", *playbook(box, *HARMS[harm]), "--yes")
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    last_admitted, longest = time.monotonic(), 0
    with subprocess.Popen(
        [PROVISION, *arguments], **pipes, text=True, env=environment(box.home)
    ) as run:
        while run.poll() is None:
            if box.admits():
                longest = max(longest, time.monotonic() - last_admitted)
                last_admitted = time.monotonic()
            time.sleep(4)
        said = run.stdout.read()
    assert box.admits(), said
    longest = max(longest, time.monotonic() - last_admitted)
    print(f"{harm}: shut out for at most {longest:.0f} s\n{said}")
    assert (run.returncode, "The node put back" in said) == (1, True)
    assert longest < 90
    assert box.sh(STATE).splitlines() == before.splitlines()
    assert is_unwatched(box)


@heavy
def test_the_node_acts_alone_when_the_controller_dies(box):
    # As where a home's files are kept in git.
    box.sh(f"mv {KEYS} /home/lab/keys; ln -s /home/lab/keys {KEYS}")
    tasks = ["shell: echo > /home/lab/keys", "{name: Wait, pause: {seconds: 20}}"]
    options = playbook(box, *tasks, "file: {path: /srv/late, state: touch}")
    kill_after(box, box.arguments("apply", *options, "--yes"), lambda line: "Wait" in line)
    assert not box.admits()
    wait_until(box.admits, 90, "the old login")
    restored = "journalctl -u provision-login-watch -n3 | grep 'put back: /home/lab/keys'"
    wait_until(lambda: box.attempt(restored).returncode == 0, 60, "the restart of sshd")
    box.sh(f"test ! -e /srv/late; mv /home/lab/keys {KEYS}")
    box.run("apply", *playbook(box, "ping:"), "--yes").expect(0)
    assert is_unwatched(box)


@heavy
def test_harmless_changes_of_the_login_path_stay_however_long_it_runs(box):
    rules = "table inet later { chain in { type filter hook input priority 0; }; }"
    tasks = [
        "copy: {dest: /etc/ssh/sshd_config.d/0.conf, content: MaxAuthTries 5}",
        "command: nft add table inet now",
        f"copy: {{dest: /etc/nftables.conf, content: 'flush ruleset; {rules}'}}",
        "service: {name: nftables, enabled: true}",
        "command: sleep 80",
    ]
    box.run("apply", *playbook(box, *tasks), "--yes").expect(0)
    state = box.sh("sshd -T; nft list tables; systemctl is-enabled nftables")
    assert "maxauthtries 5" in state and "inet now" in state and "inet later" not in state
    assert is_unwatched(box)


def test_ctrl_c_proves_a_last_login_so_that_harmless_changes_stay(box):
    tasks = [
        "copy: {dest: /etc/security/limits.d/kept.conf, content: '# kept'}",
        "{name: Wait, pause: {seconds: 100}}",
        "file: {path: /srv/after-ctrl-c, state: touch}",
    ]
    arguments = box.arguments("apply", *playbook(box, *tasks), "--yes", "-v")
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(
        [PROVISION, *arguments],
        **pipes,
        text=True,
        env=environment(box.home),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        next(line for line in run.stdout if "Wait" in line)
        run.send_signal(signal.SIGINT)
        said = run.stdout.read()
    assert run.returncode and "interrupted, so Ansible was stopped" in said
    assert is_unwatched(box)
    box.sh("rm /etc/security/limits.d/kept.conf; test ! -e /srv/after-ctrl-c")


@heavy
def test_a_scheduled_reboot_is_no_lock_out(box):
    tasks = ["copy: {dest: /etc/security/limits.d/kept.conf, content: '# kept'}"]
    tasks += ["command: shutdown -r +1", "wait_for: {path: /run/nologin}"]
    box.install("dbus")
    box.run("apply", *playbook(box, *tasks), "--yes").expect(0)
    box.sh("rm /etc/security/limits.d/kept.conf")


def test_a_firewall_that_another_program_keeps_changing_is_no_lock_out(box):
    bans = "for i in $(seq 3000); do nft add chain inet bans c$i; sleep .1; done"
    box.sh(f"nft add table inet bans; echo '{bans}' > /srv/bans; systemd-run -u bans sh /srv/bans")
    try:
        box.run("apply", *playbook(box, "ping:"), "--yes").expect(0)
        assert is_unwatched(box)
    finally:
        box.sh("systemctl stop bans; nft delete table inet bans")
