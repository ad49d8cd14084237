"""A virtual machine whose PCI buses are renumbered between two boots, as by a new GPU."""

import sys

import pytest

from provision.lab import cgroups, processes
from tests.support.nodes import lab, provision, wait_until

pytestmark = pytest.mark.vm

# The real command, with the rest of the role left out: its installs take an emulated CPU too long.
ONLY_THE_NAMES = """
from provision.cli.main import main
from provision.engine import roles
base = roles.import_from_role("base", "role")
base.resources, roles.Role.checks = base.nic_names.resources, None
main()
"""
SPARE_MAC = "02:00:00:00:00:aa"
# Without hotplug slots, cards are named by their bus, as on a desktop board.
NO_SLOTS = ("-global", "PIIX4_PM.acpi-pci-hotplug-with-bridge-support=off")


def bridge(name, slot):
    return "-device", f"pci-bridge,id={name},chassis_nr={slot},addr={slot},shpc=off"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """The node, with two NICs behind a bridge each, and a way to boot it with more devices."""
    start, calls = processes.start, []

    def start_with_bridges(record, name, *argv, **options):
        if "qemu-system-x86_64" in argv:
            at = next(n for n, word in enumerate(argv) if str(word).startswith("virtio-net-pci"))
            argv = (
                *argv[: at - 1],
                *(*NO_SLOTS, *bridge("first", 11), *bridge("second", 12)),
                *("-device", f"{argv[at]},bus=first,addr=1"),
                *("-device", f"virtio-net-pci,mac={SPARE_MAC},bus=second,addr=1,romfile="),
                *argv[at + 1 :],
            )
            calls.append((record, name, argv, options))
        start(record, name, *argv, **options)

    def boot_again(node, *devices):
        ((record, name, argv, options),) = calls
        node.attempt("systemctl poweroff")
        running = cgroups.path(record) / name / "cgroup.events"
        wait_until(lambda: "populated 0" in running.read_text(), 600, "the power-off")
        running.parent.rmdir()
        start(record, name, *argv, *devices, **options)
        # admits() gives up on a slow login, and sshd answers a few of those by refusing us.
        wait_until(lambda: not node.attempt("true").returncode, 900, "the boot")

    monkeypatch.setattr(processes, "start", start_with_bridges)
    with lab(tmp_path, vm=True) as (node,):
        yield node, boot_again


def run(node, command, *more, **settings):
    arguments = node.arguments(command, "--role", "base", *more, **settings)
    return provision("-c", ONLY_THE_NAMES, *arguments, home=node.home, program=sys.executable)


def udev(node, nic, name):
    return node.sh(f"udevadm info --value --query=property --property={name} /sys/class/net/{nic}")


def test_a_new_card_renames_no_network_card(machine):
    node, boot_again = machine
    mac = node.sh("cat /sys/class/net/enp1s1/address")
    # The address goes by name, as an installer leaves it, and the initramfs has the NICs' driver.
    node.sh(
        "sed -i 's/^MACAddress=.*/Name=enp1s1/' /etc/systemd/network/10-lab.network; "
        "echo virtio_net >> /etc/initramfs-tools/modules; "
        "ip link set enp2s1 address 02:00:00:00:00:bb"
    )
    node.put("/etc/systemd/network/99-default.link.d/site.conf", "[Link]\nAlias=the site's\n")
    run(node, "apply", "--yes").expect(0)

    boot_again(node, *bridge("gpu", 10))
    assert udev(node, "enp1s1", "ID_NET_NAME_PATH") == "enp2s1"
    assert udev(node, "enp2s1", "ID_NET_NAME_PATH") == "enp3s1"
    assert node.sh("cd /sys/class/net; cat enp1s1/address enp2s1/address") == f"{mac}\n{SPARE_MAC}"
    assert node.sh("cat /sys/class/net/enp1s1/ifalias") == "the site's"
    assert "enp3s1" not in node.sh("dmesg")
    run(node, "plan", "--check").expect(0)

    # Only the name that the config doesn't use is let go.
    plan = run(node, "plan", base_match_nics_by_mac=False).expect(0).out
    assert "enp1s1 keeps its name despite base_match_nics_by_mac" in plan
    assert "withdraw file /etc/systemd/network/99-default-provision-enp2s1.link" in plan
    assert "provision-enp1s1.link" not in plan
    assert "run update-initramfs" in plan
