"""A virtual machine that boots through GRUB. Each test starts from where the last one left it."""

import pytest

from tests.support import gpus
from tests.support.mending import Damage, break_and_mend
from tests.support.nodes import kill_after, lab
from tests.support.reboots import SHORT_BURN_IN, boots, count_boots

pytestmark = pytest.mark.vm

TUNING = ("--role", "tuning")
TUNED = {"tuning_isolated_cpus": "1", "tuning_hugepages_2m": 32, **SHORT_BURN_IN}
ISOLATION = "isolcpus=managed_irq,domain,1 nohz_full=1 rcu_nocbs=1 irqaffinity=0"
TRIAL = "panic=10 systemd.wants=provision-trial.timer"
# What apport does on Ubuntu, after sysctl.d has been read.
APPORT = """[Service]
Type=oneshot
ExecStart=/usr/sbin/sysctl fs.suid_dumpable=2
[Install]
WantedBy=multi-user.target
"""


def command_line(node):
    return node.sh("cat /proc/cmdline")


def assert_no_trial_is_left(node):
    node.sh("test ! -e /boot/grub/custom.cfg; test ! -e /etc/systemd/system/provision-trial.timer")
    assert "provision" not in node.sh("grub-editenv list; systemctl list-timers 'provision-trial*'")


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with lab(tmp_path_factory.mktemp("vm"), vm=True) as (fresh,):
        for name, arguments in (("50-cloudimg-settings", "cloud=1"), ("provider", "provider=1")):
            line = f'GRUB_CMDLINE_LINUX_DEFAULT="console=ttyS0 quiet {arguments}"\n'
            fresh.put(f"/etc/default/grub.d/{name}.cfg", line)
        count_boots(fresh)
        fresh.put("/etc/systemd/system/apport.service", APPORT)
        fresh.sh("systemctl enable apport; update-grub")
        entry = fresh.sh("grep -m1 -P '^\\tlinux\\t' /boot/grub/grub.cfg").split()
        fresh.original = " ".join([f"BOOT_IMAGE={entry[1]}", *entry[2:]])
        assert fresh.original.endswith("provider=1")
        yield fresh


def test_apply_reboots_once_and_a_second_apply_not_at_all(node):
    first = node.run("apply", "--yes", **TUNED).expect(0)
    assert "reboot, once, for: kernel arguments" in first.out
    assert "burn-in: pass" in first.out
    assert boots(node) == 1
    assert command_line(node) == f"{node.original} {ISOLATION} hugepagesz=2M hugepages=32 {TRIAL}"
    assert node.sh("cat /sys/devices/system/cpu/isolated /proc/sys/vm/nr_hugepages") == "1\n32"
    assert_no_trial_is_left(node)

    before = node.snapshot()
    assert "no changes planned" in node.run("apply", "--yes", **TUNED).expect(0).out
    assert node.snapshot() == before
    assert boots(node) == 1


def test_the_isolated_cpu_gets_fewer_timer_interrupts(node):
    ran = node.run("bench", "jitter", "--duration", "3s", "--json").expect(0)
    housekeeping, isolated = ran.json["node1"]["jitter"]
    print(ran.out)
    assert (housekeeping["cpu"], isolated["cpu"], isolated["isolated"]) == (0, 1, True)
    assert isolated["p50"] <= isolated["p99"] <= isolated["p99_9"] <= isolated["max"]
    assert isolated["timer_interrupts_per_second"] < housekeeping["timer_interrupts_per_second"]


@pytest.mark.parametrize(
    "damage",
    [
        Damage(
            "hardening",
            "sysctl kernel.kptr_restrict=0; auditctl -D",
            "value: 0 -> 2",
            ("/etc/audit",),
        ),
        Damage("tuning", "echo 3 > /sys/devices/virtual/workqueue/cpumask", "value: 3 -> 1"),
    ],
    ids=str,
)
def test_live_kernel_values_are_mended(node, damage):
    break_and_mend(node, damage, **TUNED)


def test_no_reboot_leaves_it_owed_and_arms_no_trial(node):
    ran = node.run("apply", "--yes", "--no-reboot", *TUNING, tuning_hugepages_2m=8).expect(3)
    assert "reboot: pending: kernel arguments" in ran.out
    node.run("verify", *TUNING, tuning_hugepages_2m=8).expect(3)
    assert boots(node) == 1
    assert_no_trial_is_left(node)


def test_changed_values_go_live(node):
    node.run("apply", "--yes", *TUNING, tuning_hugepages_2m=8).expect(0)
    assert command_line(node) == f"{node.original} hugepagesz=2M hugepages=8 {TRIAL}"
    assert node.sh("cat /sys/devices/system/cpu/isolated /proc/sys/vm/nr_hugepages") == "8"
    assert node.sh("cat /sys/devices/virtual/workqueue/cpumask") == "3"


def test_a_running_burn_in_refuses_the_reboot(node):
    """It comes once no CPU is isolated: a loaded one would starve the other of the emulator."""
    node.run("burnin start", "--detach", "--duration", "10m").expect(0)
    refusal = node.run("apply", "--yes", *TUNING, tuning_hugepages_2m=9)
    node.run("burnin stop").expect(0)
    assert "stops the burn-in (--allow stop-gpu-jobs)" in refusal.expect(2).err


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("init=/bin/false", "the trial boot panicked"),
        ("systemd.mask=systemd-networkd.service", "no login reached it within 45s"),
    ],
    ids=["a panic", "no network"],
)
def test_a_failed_trial_returns_to_the_old_arguments_by_itself(node, argument, cause):
    bad = {"tuning_hugepages_2m": 8, "tuning_kernel_arguments": [argument]}
    ran = node.run("apply", "--yes", *TUNING, provision_trial_timeout="45s", **bad)
    assert cause in ran.expect(1).err
    assert command_line(node) == f"{node.original} hugepagesz=2M hugepages=8"
    assert_no_trial_is_left(node)


def test_a_trial_that_loses_a_card_is_left(node):
    # The stand-in bus doesn't outlive the reboot.
    node.sh("mount -t tmpfs tmpfs /sys/bus/pci/devices")
    gpus.fit(node, "none")
    ran = node.run("apply", "--yes", *TUNING, tuning_hugepages_2m=9)
    assert "the trial boot showed 0 of 1 cards" in ran.expect(1).err
    assert command_line(node) == f"{node.original} hugepagesz=2M hugepages=8"


def test_no_reboot_into_a_kernel_without_the_nvidia_module(node):
    count = boots(node)
    node.sh(
        "mount -t tmpfs tmpfs /proc/driver; mkdir /proc/driver/nvidia; "
        "touch /proc/driver/nvidia/version"
    )
    ran = node.run("apply", "--yes", *TUNING, tuning_hugepages_2m=9)
    node.sh("umount /proc/driver")
    assert "would boot with no NVIDIA module" in ran.expect(1).err
    assert boots(node) == count


def test_the_next_run_confirms_a_trial_whose_controller_died(node):
    count = boots(node)
    arguments = node.arguments("apply", "--yes", *TUNING, tuning_hugepages_2m=9)
    lines = []

    def back_from_the_reboot(line):
        lines.append(line)
        return "reading facts" in line and any("rebooting into a trial" in seen for seen in lines)

    kill_after(node, arguments, back_from_the_reboot)
    assert node.sh("systemctl is-active provision-trial.timer") == "active"
    node.run("apply", "--yes", *TUNING, tuning_hugepages_2m=9).expect(0)
    assert boots(node) == count + 1
    assert_no_trial_is_left(node)


def test_a_new_kernel_gets_the_arguments_too(node):
    node.sh(
        "cd /boot; for file in vmlinuz initrd.img; do ln $file-$(uname -r) $file-99.0; done; "
        "run-parts --arg=99.0 --regex=grub /etc/kernel/postinst.d; rm ./*-99.0"
    )
    assert "provider=1 hugepagesz=2M hugepages=9" in node.sh(
        "grep -m1 vmlinuz-99.0 /boot/grub/grub.cfg"
    )
    node.sh("update-grub")


def test_withdrawn_tuning_gives_the_original_command_line(node):
    node.run("apply", "--yes", *TUNING, tuning_enabled=False).expect(0)
    assert command_line(node) == node.original
    assert node.sh("find /etc -name '*tuning*'") == ""
    node.run("plan", "--check", *TUNING, tuning_enabled=False).expect(0)
