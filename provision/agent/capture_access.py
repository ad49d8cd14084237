"""The raw material for facts about who can log in, and how. No secret is part of it."""

import contextlib
import grp
import pwd
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from provision.agent import disk
from provision.agent.framing import Message
from provision.agent.ledger import Ledger
from provision.agent.resources.first_password import password_hashes
from provision.agent.resources.pam_module import edited_by_hand
from provision.agent.resources.sshd import SOCKET_GENERATOR, effective_config, socket_activated
from provision.agent.resources.ufw_rule import admitted_by_ufw

PEOPLES_UIDS = range(1000, 60000)
_SSH = Path("/etc/ssh")


def gather() -> Message:
    hashes = password_hashes()
    configs = [_SSH / "sshd_config", *_SSH.glob("sshd_config.d/*.conf")]
    with ThreadPoolExecutor() as pool:
        ufw, socket = pool.submit(admitted_by_ufw), pool.submit(socket_activated)
        sshd = effective_config()
        accounts = [
            pool.submit(_account, account, hashes.get(account.pw_name, ""))
            for account in pwd.getpwall()
            if _may_log_in(account, hashes.get(account.pw_name, ""), sshd)
        ]
    return {
        "sshd": sshd,
        "ufw": ufw.result(),
        "pam_edited": edited_by_hand(),
        "groups": [group.gr_name for group in grp.getgrall()],
        "ports_by_file": {
            file.name: re.findall(r"(?mi)^\s*port[\s=]+(\d+)", disk.read_printable(file))
            for file in configs
        },
        "socket": socket.result(),
        "socket_generator": Path(SOCKET_GENERATOR).exists(),
        "ed25519_host_key": disk.read_printable(_SSH / "ssh_host_ed25519_key.pub"),
        # The agent's arguments are $SSH_CONNECTION, which sudo would have dropped.
        "connection": sys.argv[1:],
        "accounts": [account.result() for account in accounts],
    }


def changes_in(ledger: Ledger) -> dict[str, bool]:
    kinds = ("account:", "key:", "membership:", "password:", "pam-module:")
    return {
        key: entry["before"] is not None
        for key, entry in ledger.resources.items()
        if key.startswith(kinds) and entry["role"] in ("base", "hardening")
    }


def _may_log_in(account: pwd.struct_passwd, hashed: str, sshd: dict[str, str]) -> bool:
    """SFTP and tunnels need no shell."""
    has_shell = Path(account.pw_shell).name not in ("nologin", "false", "sync")
    key_files = sshd.get("authorizedkeysfile", "").split()
    is_person = account.pw_uid in PEOPLES_UIDS
    return (
        has_shell or is_person or "$" in hashed or any(_keys(account, path) for path in key_files)
    )


def _account(account: pwd.struct_passwd, hashed: str) -> Message:
    sshd = effective_config(account.pw_name)
    keys = [_keys(account, path) for path in sshd.get("authorizedkeysfile", "").split()]
    return {
        "name": account.pw_name,
        "has_password": hashed[:1] not in ("", "*", "!"),
        "authorized_keys": "\n".join(keys),
        "sshd": sshd,
    }


def _keys(account: pwd.struct_passwd, pattern: str) -> str:
    name = pattern.replace("%h", account.pw_dir).replace("%u", account.pw_name)
    path = Path(account.pw_dir, name)
    with contextlib.suppress(OSError):
        return disk.read_printable(path) if path.is_file() else ""
    return ""
