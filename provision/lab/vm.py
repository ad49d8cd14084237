"""Virtual machine nodes: QEMU on a qcow2 overlay of the cached disk."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from provision.lab import identity, processes, qemu, vm_disk
from provision.lab.network import Network, add_tap, namespace
from provision.lab.processes import run
from provision.lab.record import Lab
from provision.lab.releases import Release


class Model(Protocol):
    """A kind of VM: the module `bios` or the module `uefi`."""

    NIC: str

    def cached(self, lab: Lab, release: Release, report: Callable[[str], None]) -> Path: ...

    def firmware(self, directory: Path) -> tuple[str, ...]: ...

    def write_address(self, files: Path, node: str, network: Network) -> None: ...


class VirtualMachines:
    boot_seconds = 900

    def __init__(
        self, lab: Lab, release: Release, model: Model, report: Callable[[str], None]
    ) -> None:
        self._model = model
        self._lab = lab
        self._image = model.cached(lab, release, report)
        self._machine = qemu.machine(lab, self._image / "kernel")
        if "kvm" not in self._machine:
            report("KVM can't boot a guest here, so the nodes are emulated, and slow.")

    def start(self, node: str, network: Network) -> None:
        lab = self._lab
        disk = lab.private / node / "disk.qcow2"
        base = self._image / "disk.raw"
        run(lab, "qemu-img", "create", "-f", "qcow2", "-b", base, "-F", "raw", disk)

        files, archive = identity.directory(lab, node), lab.private / node / "files.tar"
        self._model.write_address(files, node, network)
        run(lab, "tar", "--numeric-owner", "-cf", archive, "-C", files, ".")
        embed = f"write -s {archive} {vm_disk.IDENTITY_OFFSET} {archive.stat().st_size}"
        run(lab, "qemu-io", "-f", "qcow2", "-c", embed, disk)

        add_tap(lab, node)
        processes.start(
            lab,
            node,
            *("nsenter", f"--net={namespace(lab)}", *self._machine),
            *self._model.firmware(lab.private / node),
            # The disk goes when the controller does, so there is no reason to wait for flushes.
            *("-drive", f"file={disk},format=qcow2,if=virtio,cache=unsafe"),
            *("-netdev", f"tap,id=lab,ifname={node},script=no,downscript=no"),
            *("-device", f"{self._model.NIC},netdev=lab,mac={network.mac(node)},romfile="),
            *("-device", "virtio-rng-pci", "-serial", "stdio"),
            log=lab.console(node),
        )
