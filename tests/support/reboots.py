"""Counting a virtual machine's boots, and cutting its power."""

from tests.support.nodes import wait_until

# An emulated CPU with no timer ticks keeps the emulator to itself while it is loaded. The other
# takes no samples meanwhile, so the load must end before that is a gap.
SHORT_BURN_IN = {"burnin_duration": "5s"}


def count_boots(node):
    node.put("/etc/tmpfiles.d/boots.conf", "w+! /var/log/boots - - - - %b\\n\n")
    node.sh("touch /var/log/boots")


def boots(node):
    return len(node.sh("cat /var/log/boots").split())


def cut_power(node):
    """Returns the next boot's command line."""
    boot_id = "cat /proc/sys/kernel/random/boot_id"
    before = node.sh(f"sync; {boot_id}").encode()
    node.sh(
        "systemd-run --on-active=1 --timer-property=AccuracySec=1 "
        "sh -c 'echo b > /proc/sysrq-trigger'"
    )
    wait_until(
        lambda: node.attempt(f"timeout 5 {boot_id}").stdout.strip() not in (b"", before),
        900,
        "a new boot",
    )
    return node.sh("cat /proc/cmdline")
