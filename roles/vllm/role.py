"""A vLLM environment and, once a model is set, a sandboxed service on loopback."""

from collections.abc import Iterator
from typing import Annotated

from provision.api import (
    ENVIRONMENTS,
    Account,
    BadInput,
    Command,
    Deferred,
    Directory,
    File,
    Item,
    Node,
    NotApplicable,
    Note,
    PythonEnvironment,
    Resource,
    RoleSettings,
    Service,
    Stage,
    doc,
)

UNIT = "provision-vllm"
USER = "vllm"
_HOME = "/var/lib/vllm"
_SECRETS = "/etc/provision/vllm.env"
# The first start downloads the model.
_START_SECONDS = 6 * 3600


class Settings(RoleSettings, frozen=True):
    model: (
        Annotated[
            str,
            doc(
                "A Hugging Face name, or a folder on the node. Unset, nothing is served.",
                pattern=r"^[\w/][\w./+-]*$",
                hint="such as Qwen/Qwen2.5-72B-Instruct-AWQ",
            ),
        ]
        | None
    ) = None
    port: Annotated[int, doc("The port on 127.0.0.1.", ge=1024, le=65535)] = 8000
    tensor_parallel: (
        Annotated[
            int, doc("Cards that share each layer. Unset: the largest fitting power of 2.", ge=1)
        ]
        | None
    ) = None
    pipeline_parallel: (
        Annotated[
            int, doc("Groups of cards that the layers are split over. Unset: the rest.", ge=1)
        ]
        | None
    ) = None
    hf_token: (
        Annotated[
            str,
            doc("A token for gated models.", pattern=r"^\w+$", hint="such as hf_...", secret=True),
        ]
        | None
    ) = None
    version: Annotated[
        str | None, doc("The release of vLLM. Unset: the newest that suits the driver.")
    ] = None

    @property
    def named_cards(self) -> list[str]:
        return []

    @property
    def shared_cards(self) -> list[str]:
        return []


def resources(node: Node, settings: Settings) -> Iterator[Item]:
    library = node.stack.vllm if node.stack else None
    if library is None:
        yield NotApplicable("vLLM", node.why_no_library)
        return
    environment = list(node.environment("vllm", library, [], gigabytes=12))
    yield from environment
    yield Account(USER, service_home=_HOME)
    yield Directory(_HOME, 0o750, USER, USER)
    yield node.payload("await_completion.py")
    if settings.model is None:
        yield Note("vllm_model isn't set, so nothing is served")
        return
    if not node.facts.cards:
        yield Note("the model is served once the cards are fitted")
        return

    tensor, pipeline = layout(len(node.facts.cards), settings)
    token = node.render("vllm/vllm.env.j2", token=settings.hf_token)
    secrets = File(_SECRETS, token, mode=0o600, secret=True)
    unit = node.template(
        "vllm/vllm.service.j2",
        f"/etc/systemd/system/{UNIT}.service",
        settings=settings,
        tensor=tensor,
        pipeline=pipeline,
        folder=f"{ENVIRONMENTS}/vllm",
        home=_HOME,
        user=USER,
        secrets=_SECRETS,
    )
    yield from (secrets, unit)
    installed = [item for item in environment if isinstance(item, PythonEnvironment)]
    triggers: list[Resource] = [*installed, secrets, unit]
    service = Service(UNIT, restart_on=triggers)
    proof = Command(
        "a first completion", completion(settings), [*triggers, service], _START_SECONDS
    )
    if node.facts.burning_in:
        yield Deferred("starting the server", "the burn-in has ended", [service, proof])
    elif not node.facts.driver.gpus:
        yield Deferred("starting the server", "the driver is loaded", [service, proof])
    else:
        yield from (Stage.SERVICES, service, proof)


def layout(cards: int, settings: Settings) -> tuple[int, int]:
    """Models' head counts divide by powers of two, so three cards become a pipeline."""
    available = max(1, cards // (settings.pipeline_parallel or 1))
    tensor = settings.tensor_parallel or min(8, available & -available)
    pipeline = settings.pipeline_parallel or max(1, cards // tensor)
    if tensor * pipeline > cards:
        raise BadInput(
            f"tensor parallel {tensor} by pipeline parallel {pipeline} needs "
            f"{tensor * pipeline} cards, and the node has {cards}"
        )
    return tensor, pipeline


def completion(settings: Settings) -> list[str]:
    return ["python3", "/opt/provision/await_completion.py", UNIT, str(settings.port)]
