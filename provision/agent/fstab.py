"""An entry of /etc/fstab that the boot waits for must mount, whatever step has written it."""

import contextlib
import re
import stat
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from provision.agent import disk, paths
from provision.agent.process import StepError, capture
from provision.agent.resources.file_system import FSTAB

# systemd boots on without such an entry, or else makes what a bind mount lacks.
_NOT_AWAITED = {"nofail", "noauto", "_netdev", "x-systemd.automount", "bind", "rbind"}
_NOT_LOCAL = re.compile(r"swap|(fuse\.)?(nfs4?|cifs|smb3|ceph|glusterfs|sshfs|lustre|davfs|afs)")
# In a mount namespace of its own, so that nothing else sees it.
_TRY = 'mount --no-mtab -t "$1" -o "$2" -- "$3" "$4" && umount "$4"'


@dataclass(frozen=True)
class Entry:
    source: str
    target: str
    kind: str = "auto"
    options: str = "defaults"


@contextlib.contextmanager
def kept_bootable() -> Iterator[None]:
    """Put the file back, and fail, if what ran inside added an entry that would stop the boot."""
    before, file = disk.read(FSTAB), FSTAB.resolve()
    status = file.stat() if before is not None else None
    try:
        yield
    finally:
        old = awaited(before or "")
        for entry in awaited(disk.read(FSTAB) or ""):
            if entry not in old and (why := _why_not(entry)):
                if before is None or status is None:
                    file.unlink(missing_ok=True)
                else:
                    owner = status.st_uid, status.st_gid
                    disk.write(file, before, stat.S_IMODE(status.st_mode), owner)
                raise StepError(
                    f"the entry for {entry.target} would stop the next boot, so {FSTAB} was put "
                    f"back. Correct it, or give it the option nofail. {why}"
                )


def may_go_back(place: Path, earlier: paths.PathState) -> bool:
    """Whether the boot is sure to survive that. A plan asks, so no idle disk is tried."""
    if place != FSTAB.resolve():
        return True
    present = awaited(paths.look(place).text() or "")
    in_use = {(entry.source, entry.target) for entry in present}
    return all(
        entry in present or ((entry.source, entry.target) in in_use and not _why_not(entry))
        for entry in awaited(earlier.text() or "")
    )


def awaited(text: str) -> list[Entry]:
    """The entries without which systemd ends the boot in emergency mode."""
    rows = (list(map(_unescaped, line.split()[:4])) for line in text.splitlines())
    entries = (Entry(*row) for row in rows if len(row) > 1 and not row[0].startswith("#"))
    return [
        entry
        for entry in entries
        if entry.target.startswith("/")
        and not _NOT_LOCAL.fullmatch(entry.kind)
        and not _NOT_AWAITED.intersection(entry.options.split(","))
    ]


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), field)


def _why_not(entry: Entry) -> str | None:
    """Only a real mount finds a missing disk, a wrong type and a mistyped option alike."""
    if Path(entry.target).exists() and not Path(entry.target).is_dir():
        return "Its mount point is not a folder."
    # Removed with rmdir, never with its content: that could be the disk's.
    folder = Path(tempfile.mkdtemp(prefix="provision-mount-"))
    try:
        words = (entry.kind, entry.options, entry.source.replace('"', ""), str(folder))
        done = capture(["unshare", "--mount", "sh", "-c", _TRY, "sh", *words])
    finally:
        folder.rmdir()
    said = done.stderr.decode(errors="replace").replace(str(folder), entry.target)
    return (said.partition("\n")[0] or "It doesn't mount.") if done.returncode else None
