"""Key-only SSH, a default-deny firewall, audit records, and kernel settings that spare GPU work."""

from collections.abc import Iterator

from provision.api import BadInput, Item, Node, NotApplicable, PamModule, Stage

from . import firewall, kernel, logins, records, ssh
from .firewall import readings
from .settings import Settings

__all__ = ["Settings", "readings", "resources"]

RENTED = "a rented container's access is its provider's"
PAM_EDITED = "PAM's common files are edited by hand, and are left alone"


def resources(node: Node, settings: Settings) -> Iterator[Item]:
    if node.facts.rented_container:
        yield NotApplicable("hardening", RENTED)
        return
    if node.login is None:
        raise BadInput(
            "on localhost no fresh login can prove that you are still let in. "
            "Run this over SSH, or pass --skip hardening."
        )
    yield Stage.ACCOUNTS
    yield from logins.way_in(node, settings, node.login)

    yield Stage.ACCESS
    # First: the guard waits for a step in hand, and these download.
    yield from _pam(node)
    yield from ssh.resources(node, settings)
    yield from firewall.resources(node, settings)
    yield from kernel.sysctls(node, settings)

    yield Stage.SYSTEM
    yield from kernel.resources(node, settings)
    yield from records.resources(node)


def _pam(node: Node) -> Iterator[Item]:
    if node.facts.pam_edited:
        yield NotApplicable("password quality and private temporary folders", PAM_EDITED)
        return
    # The dictionary is only recommended, and without it every new password is refused.
    yield PamModule("pwquality", ["libpam-pwquality", "cracklib-runtime", "wamerican"])
    # Inductor loads compiled code from a name in /tmp that another user could take first.
    yield PamModule("tmpdir", ["libpam-tmpdir"])
