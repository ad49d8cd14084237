"""Answers many questions with one start of Ansible. JSON in, JSON out."""

import json
import os
import sys

os.environ["ANSIBLE_HOST_PATTERN_MISMATCH"] = "error"
os.environ["ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED"] = "true"

from ansible.constants import INTERNAL_STATIC_VARS
from ansible.errors import AnsibleError
from ansible.inventory.manager import InventoryManager
from ansible.parsing.dataloader import DataLoader
from ansible.plugins.loader import init_plugin_loader
from ansible.template import Templar, trust_as_template
from ansible.vars.hostvars import HostVars
from ansible.vars.manager import VariableManager


def listing(inventory, manager):
    hostvars = {}
    for host in inventory.get_hosts("all"):
        found = manager.get_vars(host=host, include_hostvars=False, stage="all")
        if own := {k: v for k, v in found.items() if k not in INTERNAL_STATIC_VARS}:
            hostvars[host.name] = own
    whole = {"_meta": {"hostvars": hostvars}}
    for name, group in inventory.groups.items():
        sections = {"hosts": [] if name == "all" else group.hosts, "children": group.child_groups}
        if filled := {k: [item.name for item in v] for k, v in sections.items() if v}:
            whole[name] = filled
    return whole


def chosen(inventory, pattern, limit):
    inventory.subset(limit)
    inventory.clear_caches()
    try:
        return [host.name for host in inventory.get_hosts(pattern)]
    except AnsibleError:
        return "unmatched"


def rendered(templar, name):
    try:
        return templar.template(trust_as_template(f"{{{{ {name} }}}}"))
    except AnsibleError:
        return "an error"


def answer(question):
    loader = DataLoader()
    inventory = InventoryManager(loader, [question["path"]])
    manager = VariableManager(loader, inventory)
    if "render" in question:
        HostVars(inventory, manager, loader)
        templar = Templar(loader, manager.get_vars(host=inventory.get_host(question["host"])))
        return {"rendered": [rendered(templar, name) for name in question["render"]]}
    return {
        "listing": listing(inventory, manager),
        "patterns": [chosen(inventory, *pair) for pair in question["patterns"]],
    }


init_plugin_loader()
json.dump(list(map(answer, json.load(sys.stdin))), sys.stdout, default=str)
