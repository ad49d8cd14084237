"""A copy of the kernel's and the driver's packages from before a change, to go back to."""

import json
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from provision.agent import apt, default_kernel, disk, nvidia_packages, runfile
from provision.agent.process import StepError, output, run, say
from provision.agent.repack import repack

FOLDER = disk.STATE / "saved-packages"
_RECORD = FOLDER / "saved.json"
_RUNFILE = FOLDER / "runfile.tar"
_VERSION = 1
_OF_KERNELS = re.compile(r"^linux-(?!libc-dev|base|firmware|sysctl)|.-dkms")


def save(plan: apt.Simulation, *, with_runfile: bool) -> None:
    """Called before apt carries out `plan`.

    A copy that awaits its reboot stays and is added to, since it has the driver that worked.
    """
    before, record = _covered(apt.present()), _read()
    if not (record and record["boot_id"] == disk.boot_id() and record["after"] == before):
        discard()
        automatic = output("apt-mark", "showauto").split()
        record = {"version": _VERSION, "boot_id": disk.boot_id(), "before": before, "debs": {}}
        record["automatic"] = [name for name in automatic if name.partition(":")[0] in before]
    FOLDER.mkdir(parents=True, exist_ok=True)
    changing = {*plan.installed, *plan.removed} & record["before"].keys() - record["debs"].keys()
    for name in sorted(changing):
        say(f"saving {name}, to put it back if this fails")
        instances = output(
            "dpkg-query", "--show", "-f${db:Status-Status} ${binary:Package}\n", name
        )
        installed = re.findall(r"(?m)^installed (\S+)", instances)
        record["debs"][name] = [str(repack(package, FOLDER)) for package in installed]
    if with_runfile:
        runfile.save(_RUNFILE)
    _write({**record, "after": None})


def keep_until_reboot() -> None:
    """The install is over, but only the next boot shows that the new driver works."""
    _write({**(_read() or {}), "after": _covered(apt.present())})


def is_unfinished() -> bool:
    """Whether the install that it was made for was cut off."""
    record = _read()
    return record is not None and record["after"] is None


def restore() -> bool:
    """Returns whether there was anything to put back."""
    record, now = _read(), _covered(apt.present())
    # Somebody's later changes to these packages are not ours to undo.
    if record is None or record["after"] not in (None, now):
        return False
    before, unfinished = record["before"], apt.unfinished()
    new = [f"{name}-" for name in now if name not in before]
    old = [
        deb
        for name, debs in record["debs"].items()
        for deb in debs
        if now.get(name) != before[name] or name in unfinished or _RUNFILE.exists()
    ]
    if new or old:
        say("putting the earlier packages back")
        options = ("--reinstall", "--fix-broken", "--allow-change-held-packages")
        apt.install([*old, *new], *options, may_remove=True, mend_first=False)
        if record["automatic"]:
            run("apt-mark", "-qq", "auto", *record["automatic"])
    if _RUNFILE.exists():
        runfile.restore(_RUNFILE)
    default_kernel.release_if_running()
    changed = bool(new or old or _RUNFILE.exists())
    discard()
    return changed


def discard_after_reboot() -> None:
    if (record := _read()) and record["boot_id"] != disk.boot_id():
        discard()


def discard() -> None:
    _RECORD.unlink(missing_ok=True)
    if FOLDER.exists():
        shutil.rmtree(FOLDER)


def _covered(packages: Mapping[str, str]) -> dict[str, str]:
    """A compiler or a library that came along is harmless, and stays."""
    return {
        name: version
        for name, version in packages.items()
        if _OF_KERNELS.search(name) or nvidia_packages.DEPENDS_ON_DRIVER.search(name)
    }


def _read() -> dict[str, Any] | None:
    text = disk.read(_RECORD)
    record: dict[str, Any] | None = json.loads(text) if text else None
    if record and record["version"] > _VERSION:
        raise StepError(f"{_RECORD} was written by a newer provision. Upgrade this one.")
    return record


def _write(record: Mapping[str, Any]) -> None:
    run("sync", "--file-system", str(FOLDER))
    disk.write(Path(_RECORD), json.dumps(record, indent=1) + "\n")
