"""The NVIDIA driver, and proof that every card on the bus runs a CUDA kernel."""

from collections.abc import Iterator
from typing import Annotated

from provision.api import (
    DEBIAN_NON_FREE,
    NO_GPU,
    Command,
    Facts,
    Item,
    KernelModule,
    Node,
    NotApplicable,
    Note,
    Packages,
    PersistenceMode,
    ProvisionError,
    Reboot,
    RoleSettings,
    Service,
    Space,
    Stage,
    checked,
    doc,
    parse_cards,
    plan_driver,
)

PROBE = ("python3", "/opt/provision/cuda_probe.py")


class Settings(RoleSettings, frozen=True):
    expected_gpus: (
        Annotated[int, doc("How many cards the node must have. 0 declares it has none.", ge=0)]
        | None
    ) = None
    install_for: Annotated[
        str | None, doc("Cards that aren't fitted yet, as in 3x3090, to install the stack for.")
    ] = None
    accepted_findings: Annotated[
        dict[str, str], doc("Findings of inspect that you accept, by id, each with its reason.")
    ] = {}  # noqa: RUF012

    def __post_init__(self) -> None:
        if self.install_for is not None:
            checked("nvidia_install_for", parse_cards, self.install_for)


def resources(node: Node, settings: Settings) -> Iterator[Item]:
    facts, stack = node.facts, node.stack
    if stack is None:
        yield NotApplicable("the driver", NO_GPU)
        return
    driver = plan_driver(facts, stack)
    if facts.driver.gpus and (problem := unseen_cards(facts)):
        raise ProvisionError(problem)
    probe = node.payload("cuda_probe.py")
    packages = Packages("the NVIDIA driver", driver.packages, together=not driver.kept)
    yield probe
    if any(
        name.startswith("linux-modules-nvidia-") for name in (*facts.packages, *driver.packages)
    ):
        yield node.template("nvidia/updates.conf.j2", "/etc/apt/apt.conf.d/91provision-nvidia")
    if driver.kept:
        yield Note(f"keeping driver {facts.driver.version}, which is already installed")
        yield packages
    else:
        yield from _install(node, packages)
    if not (driver.kept and facts.container):
        yield KernelModule("nvidia")
    if facts.cards and not facts.container:
        broken = facts.driver.version is None or facts.driver.error is not None
        after = [] if driver.kept else [packages]
        yield Reboot("the NVIDIA driver", after, due=broken and not facts.driver.gpus)
    if not driver.kept:
        yield from _services(node)
    yield from node.gpu_proof("a CUDA kernel on each card", PROBE, [probe, packages])


def _install(node: Node, packages: Packages) -> Iterator[Item]:
    if not node.facts.ubuntu:
        yield DEBIAN_NON_FREE
    if not node.has_driver:
        yield Space(3)
    yield node.template("nvidia/nouveau.conf.j2", "/etc/modprobe.d/provision-nouveau.conf")
    yield packages
    if "nouveau" in node.facts.modules:
        yield Command(
            "update-initramfs", ["update-initramfs", "-u"], run_on=[packages], timeout=900
        )


def _services(node: Node) -> Iterator[Item]:
    path = "/etc/systemd/system/nvidia-persistenced.service.d/provision.conf"
    drop_ins = [node.template("nvidia/persistenced.conf.j2", path)] if node.facts.ubuntu else []
    yield from drop_ins
    if node.facts.driver.gpus:
        yield Stage.CARDS
        yield Service("nvidia-persistenced", restart_on=drop_ins)
        yield PersistenceMode()
        if node.facts.nvswitch:
            yield Service("nvidia-fabricmanager")


def unseen_cards(facts: Facts) -> str | None:
    seen = {gpu.address for gpu in facts.driver.gpus}
    missing = [card.address for card in facts.cards if card.address not in seen]
    if not missing and len(seen) == len(facts.cards):
        return None
    return (
        f"the PCI bus shows {len(facts.cards)} GPUs, the driver sees {len(seen)}"
        + (f"; missing: {', '.join(missing)}. " if missing else ". ")
        + (f"nvidia-smi says: {facts.driver.error} " if facts.driver.error else "")
        + '"journalctl -k -g NVRM" on the node gives the driver\'s reason.'
    )
