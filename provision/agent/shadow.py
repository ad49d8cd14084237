"""Local accounts' passwords and expiry dates."""

import hashlib
import time
from typing import NamedTuple

from provision.agent import disk

_SECONDS_A_DAY = 86400


class ShadowRow(NamedTuple):
    # After a "!" if the password is locked.
    hashed: str
    # In days since 1970. Empty for never.
    expiry: str


def shadow_rows() -> dict[str, ShadowRow]:
    rows = (line.split(":") for line in (disk.read("/etc/shadow") or "").splitlines())
    return {row[0]: ShadowRow(row[1], row[7]) for row in rows if row[7:]}


def has_expired(expiry: str) -> bool:
    return expiry.isdecimal() and 0 < int(expiry) <= time.time() // _SECONDS_A_DAY


def password_digest(hashed: str) -> str | None:
    """Tells one password hash from another. It hides the salt, so no guess can be tried on it."""
    return hashlib.sha256(hashed.lstrip("!").encode()).hexdigest()[:16] if "$" in hashed else None
