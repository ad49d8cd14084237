"""TensorRT and, once a model is set, the signal server on a Unix socket."""

from collections.abc import Iterator, Mapping, Sequence

from provision.api import (
    BadInput,
    Item,
    Library,
    Node,
    NotApplicable,
    PythonEnvironment,
    Stage,
    allocation,
)

from . import serving
from .model_file import load
from .settings import Settings

__all__ = ["Settings", "load", "readings", "resources"]

PROBE = ("tensorrt-python", "/opt/provision/tensorrt_probe.py")
# Each has wheels for every Python that a node may have.
CUDA_BINDINGS = {"tensorrt-cu12": "12.9.4", "tensorrt-cu13": "13.0.3"}


def readings(settings: Settings) -> Mapping[str, Sequence[str]]:
    return allocation.readings() if settings.model and not settings.on_cpu else {}


def resources(node: Node, settings: Settings) -> Iterator[Item]:
    library = node.stack.tensorrt if node.stack else None
    items: list[Item] = []
    if library:
        extras = ["numpy", *settings.packages]
        if settings.model and not settings.on_cpu:
            reference = onnxruntime_for(library.python)
            bindings = CUDA_BINDINGS[library.package]
            extras[:0] = [f"onnxruntime=={reference.version}", f"cuda-bindings=={bindings}"]
        items += node.environment("tensorrt", library, extras, gigabytes=9)
        items.append(node.payload("tensorrt_probe.py"))
    elif settings.model and not settings.on_cpu:
        raise BadInput(
            f"TensorRT can't serve tensorrt_model here: {node.why_no_library}. To serve it on the "
            "CPU, set tensorrt_backend: onnxruntime."
        )
    elif not settings.on_cpu:
        yield NotApplicable("TensorRT", node.why_no_library)
    with_tensorrt = _environments(items)
    if settings.on_cpu:
        runtime = onnxruntime_for(node.facts.python)
        items += node.environment("onnxruntime", runtime, [], gigabytes=1, needs_driver=False)
    yield from items
    if library:
        yield from node.gpu_proof("a TensorRT engine build", PROBE, with_tensorrt)
    if settings.model:
        yield Stage.SYSTEM
        yield from serving.resources(node, settings, _environments(items)[-1])


def onnxruntime_for(python: str) -> Library:
    return Library("onnxruntime", "1.23.2" if python == "3.10" else "1.32.0", python)


def _environments(items: Sequence[Item]) -> list[PythonEnvironment]:
    return [item for item in items if isinstance(item, PythonEnvironment)]
