"""What the vllm role wants of a rig, from saved facts."""

import dataclasses
import json
import shlex

import yaml

from provision.api import Node, Note
from provision.engine.desired_state import compile_roles
from provision.engine.jobs import select_jobs
from provision.engine.roles import load_role
from provision.facts.model import Driver, Gpu, PciGpu
from tests.support.models import hub_answers_cached
from tests.support.rigs import node_of, with_facts


def cards(count, pairs=(), first=0):
    """RTX 3090s, GPU-0 in slot 10 and so on."""
    peers = {one: (f"GPU-{other}",) for pair in pairs for one, other in (pair, pair[::-1])}
    return tuple(
        Gpu(f"0000:{10 + n}:00.0", f"GPU-{n}", "RTX 3090", 24576, peers.get(n, ()))
        for n in range(first, first + count)
    )


def node_with(folder, gpus, *, driver="580.95.05", hosts=None, host="a", records=None, **settings):
    inventory = folder / "hosts.yml"
    inventory.write_text(yaml.safe_dump({"all": {"hosts": hosts or {"a": {}}, "vars": settings}}))
    with hub_answers_cached():
        (job,) = select_jobs(host, inventory, only=["vllm"])
    rig = node_of("trader")
    return with_facts(
        Node(host, rig.facts, rig.login, job.settings, job.inputs),
        cards=tuple(PciGpu(gpu.address, 0x2204) for gpu in gpus),
        driver=Driver(driver, gpus),
        card_records=records or {},
    )


@dataclasses.dataclass
class Wanted:
    resources: dict
    notes: list

    def unit(self, name="provision-vllm"):
        return self.resources[f"file:/etc/systemd/system/{name}.service"].content

    def command(self, name="provision-vllm"):
        """From `vllm` on."""
        line = self.unit(name).partition(" -- \\\n")[2].splitlines()[0]
        return shlex.split(line.replace("%%", "%").replace("$$", "$"))

    @property
    def records(self):
        """As the next run would find them."""
        return {"vllm": self.resources["file:/var/lib/provision/cards/vllm.json"].content}

    @property
    def grants(self):
        services = json.loads(self.records["vllm"])["services"]
        return {
            name: [int(uuid[4:]) for uuid in grant["uuids"]] for name, grant in services.items()
        }


def wanted_of(node):
    desired = compile_roles(node, [load_role("vllm")])
    notes = [remark.text for _, remark in desired.remarks if isinstance(remark, Note)]
    return Wanted({step.resource.key: step.resource for step in desired.steps}, notes)


def cluster(count=2):
    """Settings for node_with: hosts a, b and so on serve one model together."""
    return {
        "hosts": {"abcd"[n]: {"ansible_host": f"192.0.2.{n + 1}"} for n in range(count)},
        "cluster_group": "all",
        "cluster_interface": "eth1",
        "vllm_span_cluster": True,
    }
