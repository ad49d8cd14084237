"""Builds by DKMS that fail: saying why, and leaving apt usable."""

import contextlib
import re
from collections.abc import Collection
from pathlib import Path

from provision.agent import apt, disk
from provision.agent.process import StepError

TREE = Path("/var/lib/dkms")
# DKMS deletes its own when the package is taken out.
KEPT_LOG = Path("/var/log/provision-dkms.log")
_NO_BUILDS = Path("/etc/dkms/no-autoinstall")
# The logs also hold each compiler command, with its -Werror options.
_ERROR = re.compile(r"(?m)^(?! ).{0,300}\b(error|ERROR): .*$")
_MOST_ERRORS = 4


def failure(since: float) -> str | None:
    """What the compiler said, if a build has failed since then."""
    for log in TREE.glob("nvidia*/*/build/make.log"):
        if log.stat().st_mtime >= since:
            said = disk.read_printable(log)
            disk.write(KEPT_LOG, said)
            return explain(said, str(log.parent)) + f"\nThe log is {KEPT_LOG}."
    return None


def explain(log: str, folder: str) -> str:
    kernel = re.search(r"for kernel (\S+)", log)
    errors = list(dict.fromkeys(found[0] for found in _ERROR.finditer(log)))[:_MOST_ERRORS]
    lines = (line.replace(f"{folder}/", "")[:300] for line in errors or log.splitlines()[-5:])
    advice = (
        "The kernel was built with a newer compiler than DKMS used. Install that gcc."
        if "unrecognized command-line option" in log
        else "Choose another nvidia_driver or nvidia_kernel_module, or an older kernel."
    )
    head = f"the module doesn't compile for kernel {kernel[1] if kernel else 'unknown'}:"
    return "\n  ".join([head, *lines]) + f"\n{advice}"


def free_apt(earlier: Collection[str]) -> None:
    """Takes out a new source package, or each later kernel would fail on it too.

    One of the `earlier` packages stays, since the running kernel may have its only module from it.
    """
    new = [name for name in apt.unfinished() if name not in earlier and "dkms" in name]
    if new and not set(apt.simulate([f"{name}-" for name in new]).removed) & set(earlier):
        apt.install([f"{name}-" for name in new], may_remove=True, mend_first=False)
    if apt.unfinished() and not _NO_BUILDS.exists():
        disk.write(_NO_BUILDS, "")
        try:
            with contextlib.suppress(StepError):
                apt.mend()
        finally:
            _NO_BUILDS.unlink()
