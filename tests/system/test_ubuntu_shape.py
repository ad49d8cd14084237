"""A Debian node made to behave as Ubuntu does, and the failures that other tools are known for."""

import pytest

from tests.support.nodes import wait_until

pytestmark = pytest.mark.system

ACCESS = ("--role", "base", "--role", "hardening")
SITE = {"hardening_ssh_port": 2222, "hardening_open_ports": [8080]}
# Ubuntu's generator, which makes the socket follow sshd's Port.
GENERATOR = """#!/bin/sh
port=$(cat /etc/ssh/sshd_config.d/*.conf | sed -n 's/^Port //p')
[ -n "$port" ] || exit 0
mkdir -p "$1/ssh.socket.d"
printf '[Socket]\\nListenStream=\\nListenStream=%s\\n' "$port" > "$1/ssh.socket.d/addresses.conf"
"""


@pytest.fixture(scope="module")
def node(shared_node):
    node = shared_node
    node.install("ufw", "needrestart", "iptables")
    node.put("/etc/ssh/sshd_config.d/50-cloud-init.conf", "PasswordAuthentication yes\n", "600")
    node.put("/etc/needrestart/conf.d/50-ubuntu.conf", "$nrconf{restart} = 'a';\n")
    node.sh(
        "ufw logging off; ufw allow 22/tcp; ufw --force enable; "
        "systemctl disable --now ssh.service; systemctl enable --now ssh.socket; "
        "systemd-run --unit=serving python3 -m http.server 8080; "
        # ufw hides this one already, so closing it needs no consent.
        "systemd-run --unit=hidden python3 -m http.server 8081"
    )
    node.run("apply", "--yes", *ACCESS, **SITE).expect(0)
    node.port = 2222
    return node


def test_the_port_moves_under_socket_activation_and_through_ufw(node):
    assert node.admits(port=2222)
    assert not node.answers_on(22)
    assert node.answers_on(8080)
    assert "8081" not in node.sh("ufw status")


def test_the_distribution_s_own_arrangements_stay(node):
    assert node.sh("systemctl is-enabled ssh.socket ssh.service || true").split() == [
        "enabled",
        "disabled",
    ]
    assert "Status: active" in node.sh("ufw status")


def test_cloud_init_s_drop_in_does_not_win(node):
    assert "passwordauthentication no" in node.sh("sshd -T")


def test_a_drop_in_that_does_win_is_found(node):
    node.put("/etc/ssh/sshd_config.d/00-a.conf", "Match all\nPasswordAuthentication yes\n")
    verify, apply = node.run("verify", *ACCESS, **SITE), node.run("apply", "--yes", *ACCESS, **SITE)
    node.sh("rm /etc/ssh/sshd_config.d/00-a.conf")
    assert "passwordauthentication for root is yes" in verify.expect(1).out
    assert "another setting of passwordauthentication wins" in apply.expect(1).err


def test_an_update_restarts_no_service(node):
    node.sh(
        "cp /usr/bin/sleep /usr/bin/model; systemd-run -pType=exec --unit=model model 600; "
        "cp --remove-destination /usr/bin/sleep /usr/bin/model"
    )
    process = node.sh("systemctl show --value -p MainPID model")
    assert "model.service" in node.sh("DEBIAN_FRONTEND=noninteractive needrestart -l 2>&1")
    assert node.sh("systemctl show --value -p MainPID model") == process


def test_security_updates_pass_over_the_gpu_stack(node):
    script = (
        "import apt_pkg, re, sys; apt_pkg.init(); "
        "held = apt_pkg.config.value_list('Unattended-Upgrade::Package-Blacklist'); "
        "print(*(name for name in sys.argv[1:] if not any(re.match(p, name) for p in held)))"
    )
    names = "libnvidia-compute-580 nvidia-utils-580 libcuda1 cuda-cudart-13-0 libnccl2 openssl"
    assert node.sh(f'python3 -c "{script}" {names}') == "openssl"


def test_an_unchanged_run_reloads_no_unit_files(node):
    """A daemon-reload can take the GPUs from running containers."""
    reloaded = "journalctl --sync; journalctl -t systemd -o cat | grep -c ^Reloading"
    before = node.sh(reloaded)
    assert "no changes planned" in node.run("apply", "--yes", *ACCESS, **SITE).expect(0).out
    assert node.sh(reloaded) == before


def test_nothing_bans_the_controller_or_stops_modules_that_booting_needs(node):
    assert node.attempt("dpkg -s fail2ban").returncode
    assert "LIMIT" not in node.sh("ufw status")
    blocked = node.sh("cat /etc/modprobe.d/provision-*").split()
    assert not {"vfat", "overlay", "squashfs", "usb-storage"} & set(blocked)


def test_containers_reach_the_host_and_a_lan_bridge_does_not(node):
    def reaches_host_through(bridge, network):
        node.sh(
            f"ip link add {bridge} type bridge; ip address add {network}.1/24 dev {bridge}; "
            f"ip link set {bridge} up; ufw allow in on {bridge}"
        )
        node.run("apply", "--yes", *ACCESS, "--allow", "close-ports", **SITE).expect(0)
        node.sh(f"systemd-run --unit=guest{network} unshare --net sleep 600; sleep 0.3")
        pid = node.sh(f"systemctl show --value -p MainPID guest{network}")
        inside = f"nsenter --net --target {pid}"
        node.sh(
            f"ip link add to{pid} master {bridge} up type veth peer eth0 netns {pid}; "
            f"{inside} sh -c 'ip address add {network}.2/24 dev eth0; ip link set eth0 up'"
        )
        return not node.attempt(f"{inside} curl -sm 3 http://{network}.1:7000").returncode

    node.sh("systemd-run --unit=database python3 -m http.server 7000")
    wait_until(lambda: node.sh("ss -Hltn sport = 7000"), 20, "the listener's start")
    assert reaches_host_through("br-0123456789ab", "172.30.1")
    assert not reaches_host_through("br-lan", "172.30.2")


def test_sudo_rs_with_a_password(node):
    node.install("sudo-rs")
    node.sh(
        "useradd -m -G sudo rusty; cp -r ~lab/.ssh ~rusty; chown -R rusty: ~rusty; "
        "echo rusty:secret | chpasswd"
    )
    node.sh("ln -s /usr/bin/sudo-rs /usr/local/bin/sudo")
    assert "sudo-rs" in node.sh("runuser -l rusty -c 'sudo --version' 2>&1")
    site = {
        **SITE,
        "ansible_user": "rusty",
        "base_sudo_rules": ["rusty ALL=(ALL) /usr/bin/id, ALL"],
    }
    assert (
        "refused the password"
        in node.run("plan", **site, ansible_become_password="wrong").expect(1).err
    )
    node.run("apply", "--yes", *ACCESS, **site, ansible_become_password="secret").expect(0)
    node.sh("rm /usr/local/bin/sudo")


def test_the_port_moves_back_and_then_under_a_generator(node):
    node.run("apply", "--yes", *ACCESS).expect(2)  # 8080 is in use
    node.run("apply", "--yes", *ACCESS, hardening_open_ports=[8080]).expect(0)
    node.port = 22
    assert "2222" not in node.sh("ufw status; ss -Hltn")
    node.put("/usr/lib/systemd/system-generators/sshd-socket-generator", GENERATOR, "755")
    node.run("apply", "--yes", *ACCESS, **SITE).expect(0)
    node.port = 2222
    assert (
        node.attempt("test -e /etc/systemd/system/ssh.socket.d/zz-provision.conf").returncode == 1
    )
