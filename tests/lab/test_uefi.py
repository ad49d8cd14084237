import json
import re

import pytest

from provision.errors import BadInput
from provision.lab import site, uefi
from tests.lab.support import on, reboot, traces
from tests.support.nodes import provision


@pytest.fixture(scope="module")
def vm(tmp_path_factory):
    directory = tmp_path_factory.mktemp("labs") / "a vm"
    site.up(directory, vm=True, uefi=True)
    yield directory, "node1"
    site.down(directory)
    assert traces(directory) == []
    assert not directory.exists()


def test_uefi_without_vm_is_refused(directory):
    done = provision("lab", "up", directory, "--uefi", home=directory.parents[1] / "home")
    assert "--uefi needs --vm" in done.expect(2).text
    assert not directory.parent.exists()


def test_missing_firmware_is_named_by_package(directory, monkeypatch):
    monkeypatch.setattr(uefi, "FIRMWARE_FILES", {directory / "OVMF.fd": "ovmf"})
    with pytest.raises(BadInput, match=r"apt-get install .*ovmf"):
        site.up(directory, vm=True, uefi=True)


@pytest.mark.vm
def test_it_boots_cleanly_under_secure_boot(vm):
    assert on(*vm, "hostname; systemctl is-system-running").split() == ["node1", "running"]
    assert on(*vm, "mokutil --sb-state") == "SecureBoot enabled"
    assert "[integrity]" in on(*vm, "cat /sys/kernel/security/lockdown")


@pytest.mark.vm
def test_the_disk_has_an_esp_a_separate_boot_and_an_lvm_root(vm):
    listing = on(*vm, "lsblk --json --list --output MOUNTPOINT,TYPE,FSTYPE,SIZE")
    devices = [tuple(device.values()) for device in json.loads(listing)["blockdevices"]]
    assert {device for device in devices if device[0]} == {
        ("/boot/efi", "part", "vfat", "1G"),
        ("/boot", "part", "ext4", "2G"),
        ("/", "lvm", "ext4", "30G"),
    }


@pytest.mark.vm
def test_netplan_knows_the_nic_by_name_and_its_driver_is_a_module_on_the_root(vm):
    assert " dev enp0s3 " in on(*vm, "ip route show default")
    assert "10-netplan-enp0s3.network" in on(*vm, "networkctl status enp0s3")
    assert "match" not in on(*vm, "sudo sh -c 'cat /etc/netplan/*'")
    assert on(*vm, "readlink /sys/class/net/enp0s3/device/driver/module").endswith("/e1000e")
    assert on(*vm, "/sbin/modinfo --filename e1000e").startswith("/lib/modules/")
    initramfs = on(*vm, "lsinitramfs /boot/initrd.img-*")
    assert "dm-mod.ko" in initramfs
    assert "e1000e" not in initramfs


@pytest.mark.vm
def test_another_signed_kernel_installs_and_boots_once(vm):
    first = on(*vm, "uname -r")
    packages = on(*vm, r"apt-cache search --names-only '^linux-image-[0-9].*[0-9]-amd64$'")
    kernels = {line.split()[0].removeprefix("linux-image-") for line in packages.splitlines()}
    other = min(kernels - {first})
    on(*vm, f"sudo apt-get install -qq --no-install-recommends linux-image-{other}")
    menu = on(*vm, "sudo cat /boot/grub/grub.cfg")
    (submenu,) = re.findall(r"'(gnulinux-advanced-[^']+)'", menu)
    (entry,) = re.findall(rf"'(gnulinux-{re.escape(other)}-advanced-[^']+)'", menu)
    on(*vm, f"sudo grub-reboot '{submenu}>{entry}'")
    reboot(*vm, seconds=900)
    assert on(*vm, "uname -r; mokutil --sb-state").splitlines() == [other, "SecureBoot enabled"]
    assert on(*vm, "sudo grub-editenv - list") == "next_entry="
