"""What the node can tell of a login by itself, when no controller is left to try one."""

import os
import stat
from pathlib import Path

from provision.agent.process import StepError, capture
from provision.agent.resources.account import find_account

# Only the outer quotes reach the login shell, which may be fish or tcsh.
_SCRIPT = (
    "sh -c 'echo =shell; cd && head -c 0 .ssh/authorized_keys && echo =keys; "
    "test -u $(command -v sudo) && echo =setuid; sudo -n true && echo =sudo'"
)
_SECONDS = 20


def what_works(user: str) -> set[str]:
    """Parts of a login. They mean something only beside an earlier answer."""
    account = find_account(user)
    if account is None:
        return set()
    # bash reads .bashrc for a command only if it seems to come from sshd.
    session = ["env", "SSH_CLIENT=::1 0 0", "SHLVL=0", account.pw_shell or "sh", "-c", _SCRIPT]
    try:
        said = capture(["runuser", "--user", user, "--", *session], timeout=_SECONDS).stdout
    except StepError:
        said = b""
    working = set(said.decode(errors="replace").split()) & {"=shell", "=keys", "=setuid", "=sudo"}
    keys = Path(account.pw_dir, ".ssh/authorized_keys")
    trusted = (path for path in (keys, *keys.parents[:2]) if _is_trusted(path, account.pw_uid))
    return {*working, *map(str, trusted)}


def _is_trusted(path: Path, uid: int) -> bool:
    """By sshd's StrictModes."""
    if not os.access(path, os.F_OK):
        return False
    status = path.stat()
    return status.st_uid in (0, uid) and not status.st_mode & stat.S_IWOTH
