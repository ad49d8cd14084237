"""What each forward comes to on this node. The role, its checks and the benchmark read it."""

from dataclasses import dataclass

from provision.api import BadInput, Node
from provision.payloads.ssh_tunnel import through

from .settings import LOOPBACK, SOCKETS, Forward, Settings, spelt_out

PROGRAM = "/opt/provision/ssh_tunnel.py"


@dataclass(frozen=True)
class Route:
    name: str
    listen: str
    remote: str
    node: str
    # "signal", "http", or "connect" where the protocol isn't known.
    speaks: str
    # That of the node's socket, if it is one of ours.
    group: str | None
    # Whether it leads to the signal server or to vLLM.
    ours: bool

    @property
    def unit(self) -> str:
        return f"provision-tunnel-{self.name}.service"

    @property
    def base(self) -> str:
        return f"{SOCKETS}/{self.name}"

    @property
    def listener(self) -> str:
        return self.remote if self.listen == "remote" else self.node

    @property
    def status(self) -> list[str]:
        return ["python3", PROGRAM, "status", self.base, self.unit]

    @property
    def relay(self) -> list[str]:
        """Connects its input and output to the remote listener, as a client there would."""
        return through(self.base, f"-W{self.remote}")


def routes(node: Node, settings: Settings) -> list[Route]:
    return [_route(node, name, forward) for name, forward in settings.forwards.items()]


def _route(node: Node, name: str, forward: Forward) -> Route:
    signal, ends = node.settings["tensorrt"], {"remote": forward.remote, "node": forward.node}
    ends = {side: spelt_out(end) for side, end in ends.items()}
    ends[forward.listen] = ends[forward.listen].replace("localhost:", f"{LOOPBACK}:")
    speaks, group = forward.speaks or "connect", None
    if forward.node == "signal" or (signal.model and forward.node == signal.socket):
        if not signal.model:
            raise BadInput(f"tunnel_forwards: {name}: tensorrt_model isn't set")
        ends["node"], speaks, group = signal.socket, "signal", signal.socket_group
    elif forward.node == "vllm":
        ends["node"], group = _vllm(node, name)
        speaks = "http"
    ours = speaks == "signal" or forward.node == "vllm"
    return Route(name, forward.listen, ends["remote"], ends["node"], speaks, group, ours)


def _vllm(node: Node, name: str) -> tuple[str, str | None]:
    vllm = node.settings["vllm"]
    if not vllm.model:
        raise BadInput(f"tunnel_forwards: {name}: vllm_model isn't set")
    return f"{LOOPBACK}:{vllm.port}", None
