"""Describing the next boot, and starting it."""

import contextlib
import json
import platform
import time
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path

from provision.agent import disk, systemd
from provision.agent.boot import (
    boot_modules,
    boot_packages,
    default_kernel,
    grub,
    reboot_blockers,
    saved_packages,
    trial,
)
from provision.agent.boot.cmdline import promoted_arguments, without
from provision.agent.framing import Message
from provision.agent.kernel_packages import EXTRA
from provision.agent.process import StepError, output, run
from provision.nodelib import drain
from provision.nodelib.machine import PLANNED_REBOOT

_UNIT = "provision-reboot.service"


def describe() -> Message | None:
    config = grub.read_config()
    entry = config and grub.default_entry(config)
    if not entry:
        return None
    by_role = promoted_arguments()
    return {
        "kernel": entry.kernel,
        "tickless": "\nCONFIG_NO_HZ_FULL=y" in (disk.read(f"/boot/config-{entry.kernel}") or ""),
        "role_arguments": by_role,
        "other_arguments": without(entry.arguments, [*chain(*by_role.values())]),
        "why_not_once": grub.why_not_once(config),
        "trial": trial.state(),
        "kept_kernel": default_kernel.kept(),
        "can_keep_kernel": grub.entry_path(config, platform.release()) is not None,
    }


def reboot(trial_arguments: Mapping[str, Sequence[str]] | None, trial_seconds: int) -> None:
    """Reboot into the default entry or, given arguments by role (even none), into a trial.

    One request both arms and reboots, so that no trial is left waiting for a later boot.
    """
    reboot_blockers.wait()
    is_trial = trial_arguments is not None
    if is_trial and default_kernel.next_kernel() != platform.release():
        default_kernel.keep_running()
    # A kept kernel is the way back from a bad trial, and has booted before.
    if is_trial or not default_kernel.kept():
        _require_sound_kernel()
    try:
        if problem := drain.run_hooks("drain", "reboot"):
            raise StepError(problem)
        _announce()
        if trial_arguments is not None:
            trial.arm(trial_arguments, trial_seconds)
        systemd.forget_failures(_UNIT)
        # Delayed, so that the answer gets out before sshd goes.
        timer = ("--on-active=1", "--timer-property=AccuracySec=100ms", f"--unit={_UNIT}")
        disarm = trial.DISARM if is_trial else "true"
        script = f"systemctl reboot || {{ {disarm}; exit 1; }}"
        # Without the second, systemctl would write to the journal under its own name.
        tag = (f"--property=SyslogIdentifier={_UNIT}", "--setenv=SYSTEMD_LOG_TARGET=console")
        run("systemd-run", "--quiet", *timer, *tag, "sh", "-c", script)
    except (StepError, OSError):
        if is_trial:
            trial.end()
        end_reboot()
        raise


def _announce() -> None:
    planned = {"version": 1, "boot_id": disk.boot_id(), "at": int(time.time())}
    # A full disk is a reason for a reboot, not against one.
    with contextlib.suppress(OSError):
        disk.write(Path(PLANNED_REBOOT), json.dumps(planned))


def end_reboot() -> str:
    """Resume after a reboot, whether or not it took place. Return what went wrong, or ""."""
    if disk.boot_id() in (disk.read(PLANNED_REBOOT) or ""):
        Path(PLANNED_REBOOT).unlink()
    return drain.run_hooks("resume", "reboot")


def refusal() -> str | None:
    """Return systemd's message if it has refused the scheduled reboot."""
    if systemd.show(_UNIT).get("ActiveState") != "failed":
        return None
    output("journalctl", "--sync")
    # By its tag, since journald may not learn the unit of a process that ends at once.
    ours = (f"SYSLOG_IDENTIFIER={_UNIT}", "_UID=0")
    log = output("journalctl", "--boot", "--output=cat", "--lines=4", *ours)
    return " ".join(log.split()) or "it gave no reason."


def accept_kernel() -> None:
    """Make the new kernel the default without a trial boot, which the user has agreed to."""
    _require_sound_kernel()
    default_kernel.release()


def tidy() -> None:
    """Drop the fallback kernel and saved packages, once a run has shown that this boot works."""
    default_kernel.release_if_running()
    if boot_modules.nvidia_is_loaded():
        saved_packages.discard_after_reboot()


def _require_sound_kernel() -> None:
    kernel, running = default_kernel.next_kernel(), platform.release()
    if kernel is None:
        return
    if boot_modules.nvidia_is_loaded() and not boot_modules.is_built(kernel, "nvidia"):
        raise StepError(f"kernel {kernel} would boot with no NVIDIA module. Add --role nvidia.")
    if kernel != running and (missing := boot_modules.missing_from(kernel)):
        default_kernel.keep_running()
        if saved_packages.restore():
            advice = f"Its install has been undone. {boot_packages.how_to_stay()}"
        else:
            advice = (
                f"Install what {kernel} lacks, or remove it. On Ubuntu, most network drivers are "
                f"in {EXTRA}{kernel}."
            )
        stays = f" {running} stays the default." if default_kernel.kept() else ""
        raise StepError(
            f"kernel {kernel} lacks {'; '.join(missing)}, so the node was not rebooted.{stays} "
            f"{advice}".strip()
        )
