"""A server as an installer leaves it, and a real second kernel. The tests are one story."""

import pytest

from tests.support.nodes import lab
from tests.support.reboots import SHORT_BURN_IN, boots, count_boots, cut_power

pytestmark = pytest.mark.vm

SETTINGS = {"tuning_isolated_cpus": "1", "provision_trial_timeout": "5m", **SHORT_BURN_IN}
NETWORKD = "/etc/systemd/system/systemd-networkd.service.d/old-kernel-only.conf"


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with lab(tmp_path_factory.mktemp("uefi"), vm=True, uefi=True) as (fresh,):
        count_boots(fresh)
        fresh.old = fresh.sh("uname -r")
        yield fresh


@pytest.fixture(scope="module")
def new(node):
    """Another of Debian's signed kernels, which GRUB will put first as if it were the newest."""
    names = node.sh(r"apt-cache pkgnames linux-image- | grep -P '\+deb\d+-amd64$' | sort -V")
    kernel = [name for name in names.split() if node.old not in name][-1].removeprefix(
        "linux-image-"
    )
    image = f"/boot/vmlinuz-{kernel}"
    node.put("/etc/default/grub.d/first.cfg", f"[ ! -e {image} ] || GRUB_TOP_LEVEL={image}\n")
    return kernel


def apply(node, kernel, **more):
    settings = {**SETTINGS, "base_packages": [f"linux-image-{kernel}"], **more}
    return node.run("apply", "--yes", "--role=base", **settings)


def test_a_first_apply_reboots_once_and_a_second_changes_nothing(node):
    first = node.run("apply", "--yes", **SETTINGS).expect(0)
    assert "burn-in: pass" in first.out
    assert boots(node) == 1
    assert node.sh("cat /sys/devices/system/cpu/isolated") == "1"
    assert "[integrity]" in node.sh("cat /sys/kernel/security/lockdown")

    before = node.snapshot()
    assert "no changes planned" in node.run("apply", "--yes", **SETTINGS).expect(0).out
    assert node.snapshot() == before
    assert boots(node) == 1


def test_a_kernel_without_the_nic_s_module_is_refused_and_never_the_default(node, new):
    nic = node.sh("ip -o route show default").split(" dev ")[1].split()[0]
    module = node.sh(f"basename $(realpath /sys/class/net/{nic}/device/driver/module)")
    node.module = f"/lib/modules/{new}/kernel/drivers/net/ethernet/intel/{module}"
    # As when Ubuntu's linux-modules-extra is missing.
    node.put("/etc/kernel/postinst.d/00-split", f"#!/bin/sh\nmv {node.module} /root/nic\n", "755")
    count = boots(node)

    ran = apply(node, new).expect(1)
    assert f"the kernel changes from {node.old} to {new}" in ran.out
    assert f"kernel {new} lacks the module {module}, for the network interface {nic}" in ran.err
    assert boots(node) == count
    assert new in node.sh("grep -m1 -P '^\\tlinux\\t' /boot/grub/grub.cfg")
    assert f"vmlinuz-{node.old} " in cut_power(node)
    assert f"pending: kernel {new}" in node.run("verify", "--role=base", **SETTINGS).expect(3).out


def test_one_that_never_gets_a_network_returns_to_the_old_kernel_by_itself(node, new):
    node.sh(f"rm /etc/kernel/postinst.d/00-split; mv /root/nic {node.module}")
    node.put(NETWORKD, f"[Unit]\nConditionKernelVersion=!={new}\n")
    count = boots(node)
    error = apply(node, new, provision_trial_timeout="90s").expect(1).err
    assert f"the trial boot of kernel {new} came up, but no login reached it within 90s" in error
    assert f"back on {node.old}, which stays the default" in error
    assert node.sh("uname -r") == node.old
    assert boots(node) == count + 2


def test_a_login_makes_it_the_default(node, new):
    isolated = node.sh(f"rm {NETWORKD}; cat /sys/devices/system/cpu/isolated")
    assert f"reboot, once, for: kernel {new}" in apply(node, new).expect(0).out
    assert node.sh("uname -r") == new
    assert node.sh("cat /sys/devices/system/cpu/isolated") == isolated
    node.sh("test ! -e /boot/grub/custom.cfg")
    assert "no changes planned" in apply(node, new).expect(0).out
