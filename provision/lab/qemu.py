"""QEMU's command line, and the choice between KVM and emulation."""

from pathlib import Path

from provision.errors import ProvisionError
from provision.lab.processes import run
from provision.lab.record import Lab

_KVM = ("-accel", "kvm", "-cpu", "host")
# x86-64-v2 is the least that NumPy's wheels accept, and newer features are slow to emulate. So is
# Linux's defence against Meltdown, which it leaves off for qemu64 since that calls itself an AMD.
_EMULATED_CPU = "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt"
# With a thread for each CPU, QEMU 7.2 can crash a kernel that is patching its own code.
_EMULATION = ("-accel", "tcg,thread=single", "-cpu", _EMULATED_CPU)
_MACHINE = ("qemu-system-x86_64", "-nodefaults", "-display", "none", "-smp", "2", "-m", "2048")
_PROOF_SECONDS = 6


def machine(lab: Lab, kernel: Path) -> tuple[str, ...]:
    """Return the start of QEMU's command line, for the fastest machine that works here."""
    return (*_MACHINE, *(_KVM if _kvm_boots(lab, kernel) else _EMULATION))


def _kvm_boots(lab: Lab, kernel: Path) -> bool:
    """Try a boot, since under some hypervisors /dev/kvm opens, yet a guest hangs or crawls."""
    try:
        # With no disk, a kernel that gets as far as looking for one panics, and QEMU exits.
        console = run(
            lab,
            *(*_MACHINE, *_KVM, "-no-reboot", "-serial", "stdio", "-kernel", kernel),
            *("-append", "console=ttyS0 quiet panic=-1"),
            seconds=_PROOF_SECONDS,
        )
    except ProvisionError:
        return False
    return "Unable to mount root fs" in console
