"""What the next boot will be, and ordering it."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from provision.agent import disk, grub, trial
from provision.agent.framing import Message
from provision.agent.process import StepError, run
from provision.agent.resources.kernel_arguments import promoted_arguments, without
from provision.agent.resources.kernel_module import KernelModule


def describe() -> Message | None:
    entry = grub.default_entry()
    if entry is None:
        return None
    ours = promoted_arguments()
    return {
        "kernel": entry.kernel,
        "tickless": "\nCONFIG_NO_HZ_FULL=y" in (disk.read(f"/boot/config-{entry.kernel}") or ""),
        "ours": ours,
        "theirs": without(entry.arguments, [word for words in ours.values() for word in words]),
        "why_not_once": grub.why_not_once(),
        "trial": trial.state(),
    }


def reboot(trial_arguments: Mapping[str, Sequence[str]], trial_seconds: int) -> None:
    """Arming and rebooting are one request, so that no trial is left waiting for a later boot."""
    if Path("/proc/driver/nvidia/version").exists() and not KernelModule("nvidia").probe():
        raise StepError(
            f"kernel {grub.next_kernel()} would boot with no NVIDIA module. Add --role nvidia."
        )
    try:
        if trial_arguments:
            trial.arm(trial_arguments, trial_seconds)
        # Delayed, so that the answer gets out before sshd goes.
        timer = ("systemd-run", "--quiet", "--on-active=1", "--timer-property=AccuracySec=100ms")
        run(*timer, "systemctl", "reboot")
    except (StepError, OSError):
        if trial_arguments:
            trial.end()
        raise
