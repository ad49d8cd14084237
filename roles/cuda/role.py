"""The CUDA toolkit, for code that is compiled on the node."""

from collections.abc import Iterator
from typing import Annotated

from provision.api import (
    DEBIAN_NON_FREE,
    NO_GPU,
    Item,
    Needs,
    Node,
    NotApplicable,
    Packages,
    RoleSettings,
    Space,
    Version,
    doc,
)

NO_TOOLKIT = "no toolkit for this system can compile for these cards"


class Settings(RoleSettings, frozen=True):
    version: Annotated[Version | None, doc("Pins the toolkit, as in 12.6.")] = None
    repository: Annotated[
        str,
        doc(
            "NVIDIA's apt repositories, or a mirror of them.",
            pattern=r"^(https?|file)://[^\s#@]+$",
            hint="a URL with no password in it",
        ),
    ] = "https://developer.download.nvidia.com/compute/cuda/repos"
    repository_fingerprint: (
        Annotated[
            str,
            doc(
                "The key of a mirror that signs with its own. Unset, only NVIDIA's is trusted.",
                pattern=r"^([0-9A-Fa-f] *){40}$",
                hint="40 hexadecimal digits",
            ),
        ]
        | None
    ) = None


def resources(node: Node, settings: Settings) -> Iterator[Item]:
    stack = node.stack
    if stack is None or stack.cuda is None:
        yield NotApplicable("the toolkit", NO_TOOLKIT if stack else NO_GPU)
        return
    yield Needs("the NVIDIA driver", "nvidia", node.has_driver)
    if stack.repository is None:
        toolkit, folder = "nvidia-cuda-toolkit", "/usr"
        yield DEBIAN_NON_FREE
    else:
        # Not "cuda" or "cuda-13-0", which bring a driver of their own.
        toolkit = f"cuda-toolkit-{stack.cuda.replace('.', '-')}"
        folder = f"/usr/local/cuda-{stack.cuda}"
        if not node.takes_driver_from_nvidia:
            path = "/etc/apt/preferences.d/00-provision-cuda"
            yield node.template("cuda/preferences.j2", path, toolkit=True)
        yield from node.nvidia_repository()
    if toolkit not in node.facts.packages:
        yield Space(9)
    yield Packages("the CUDA toolkit", [toolkit, "g++"], newest=node.upgrade)
    yield node.template("cuda/profile.sh.j2", "/etc/profile.d/provision-cuda.sh", folder=folder)
