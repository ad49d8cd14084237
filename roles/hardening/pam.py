"""Password quality, and a private cache for the code that PyTorch compiles."""

from collections.abc import Iterator

from provision.api import AbsentPackages, Item, Node, NotApplicable, PamModule

EDITED = "PAM's common files are edited by hand, and are left alone"
_CACHES = "provision-caches"
_TMPDIR = "libpam-tmpdir"


def resources(node: Node) -> Iterator[Item]:
    facts = node.facts
    # Release 0.2 installed it. Package scripts that drop privileges can't write to root's $TMPDIR.
    if "pam-module:tmpdir" in facts.access_changes and _TMPDIR in facts.packages:
        yield AbsentPackages(_TMPDIR, [_TMPDIR])
    if facts.pam_edited:
        yield NotApplicable("password quality and private compiler caches", EDITED)
        return
    # The dictionary is only recommended, and without it every new password is refused.
    yield PamModule("pwquality", ["libpam-pwquality", "cracklib-runtime", "wamerican"])
    variables = node.template("hardening/caches.env.j2", f"/etc/security/{_CACHES}.conf")
    module = f"pam_env.so readenv=0 conffile={variables.name}"
    yield variables
    yield node.template(
        "hardening/caches.pam.j2", f"/usr/share/pam-configs/{_CACHES}", module=module
    )
    yield PamModule(_CACHES, [], module)
