"""The three users' rigs: saved facts, with the settings of their example inventories."""

import dataclasses
from pathlib import Path

import msgspec

from provision.api import Output
from provision.api.testing import SavedNode
from provision.engine.jobs import select_jobs
from provision.engine.roles import import_from_role
from provision.facts.model import Driver, Gpu
from provision.facts.saved import load_facts
from tests.support.models import hub_answers_cached
from tests.support.nodes import CHECKOUT

FOLDER = Path(__file__).parents[1] / "rigs"
RIGS = ("trader", "company", "provider")
MINORS = import_from_role("slurm", "hardware").MINORS
# Or one would be made beside the example.
MUNGE_KEY = f"slurm_munge_key={'k' * 32}"


def node_of(rig, *overrides, as_written=False, **changed_facts):
    """The trader's signal server is off unless a test asks for it, since ONNX is slow to load."""
    overrides = (MUNGE_KEY, *(() if as_written else ("tensorrt_model=null",)), *overrides)
    with hub_answers_cached():
        job = select_jobs("all", CHECKOUT / "inventories" / rig / "hosts.yml", overrides)[0]
    return SavedNode.of_job(job, load_facts(FOLDER / f"{rig}.json")).with_facts(**changed_facts)


def with_facts(node, **changed):
    return dataclasses.replace(node, facts=msgspec.structs.replace(node.facts, **changed))


def with_driver(node, version="580.95.05"):
    cards = node.facts.cards
    gpus = tuple(Gpu(card.address, f"GPU-{card.address}", "a card", 24576) for card in cards)
    minors = "".join(
        f"/proc/driver/nvidia/gpus/{card.address}/information:Device Minor: \t {index}\n"
        for index, card in enumerate(cards)
    )
    outputs = {**node.facts.outputs, **printed(MINORS, minors)}
    return with_facts(node, driver=Driver(version, gpus), outputs=outputs)


def printed(fact, stdout):
    """The `outputs` of a node on which that fact's command succeeded."""
    return {fact.key: Output(stdout)}
