"""A TensorRT environment, for building and running engines."""

from collections.abc import Iterator
from typing import Annotated, Literal

from provision.api import (
    Item,
    Node,
    NotApplicable,
    PythonEnvironment,
    Requirement,
    RoleSettings,
    doc,
)

PROBE = ("tensorrt-python", "/opt/provision/tensorrt_probe.py")


class Settings(RoleSettings, frozen=True):
    packages: Annotated[tuple[Requirement, ...], doc("More packages for the environment.")] = ()
    version: Annotated[str | None, doc("Pins TensorRT's version.")] = None
    model: Annotated[
        str | None, doc("The ONNX file to serve, relative to the inventory's folder.")
    ] = None
    backend: Annotated[
        Literal["tensorrt", "onnxruntime"],
        doc("What runs the model: TensorRT on a card, or ONNX Runtime on the CPU."),
    ] = "tensorrt"
    gpu: Annotated[
        str | None, doc("The signal server's card, by UUID or PCI address. Unset, one is chosen.")
    ] = None


def resources(node: Node, settings: Settings) -> Iterator[Item]:
    library = node.stack.tensorrt if node.stack else None
    if library is None:
        yield NotApplicable("TensorRT", node.why_no_library)
        return
    items = [
        *node.environment("tensorrt", library, ["numpy", *settings.packages], gigabytes=9),
        node.payload("tensorrt_probe.py"),
    ]
    yield from items
    triggers = [item for item in items if isinstance(item, PythonEnvironment)]
    yield from node.gpu_proof("a TensorRT engine build", PROBE, triggers)
