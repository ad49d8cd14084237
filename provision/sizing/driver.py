"""The packages of a chosen driver, and what must make way for them."""

import re
from dataclasses import dataclass

from provision.agent import nvidia_packages
from provision.hardware.facts import Facts
from provision.sizing.rig import DriverChoice, Rig
from provision.sizing.table import numbers, table, within


@dataclass(frozen=True)
class DriverPlan:
    # Somebody else installed it, so it stays, and `packages` only completes it.
    kept: bool
    # The kernel module's comes first.
    packages: tuple[str, ...]
    optional: tuple[str, ...] = ()
    # What is installed of another driver, in words.
    in_the_way: tuple[str, ...] = ()


def plan_driver(facts: Facts, rig: Rig, driver: DriverChoice, *, upgrade: bool) -> DriverPlan:
    present = nvidia_packages.of_driver(facts.packages)
    if driver.source is None:
        return _for_kept(facts, present, driver.branch, upgrade)
    route = next(
        route
        for route in table().packages
        if route.source == driver.source
        and facts.os.startswith(route.system)
        and within(route.branches, driver.branch)
    )
    names = [route.module, *route.names, *_fabric(rig, driver, route.fabric)]
    blanks = {
        "B": driver.branch,
        "open": "-open" if driver.module == "open" else "",
        "kernel": _flavour(facts).replace("virtual", "generic"),
        "running": facts.kernel,
    }
    built_here = "dkms" in route.module
    packages = (*(name.format(**blanks) for name in names), *_kernel(facts, headers=built_here))
    optional = [name.format(**blanks) for name in route.optional]
    if built_here:
        optional.append(f"linux-headers-{facts.kernel}")
    in_the_way = [] if driver is rig.driver or _harmless(facts, present, driver) else present
    # Ubuntu's packages would run its uninstaller unasked.
    changes = upgrade or driver is not rig.driver or not facts.packages.keys() >= set(packages)
    if facts.driver.runfile and (changes or not facts.driver.gpus):
        in_the_way = ["the .run installation", *in_the_way]
    return DriverPlan(False, packages, tuple(optional), tuple(in_the_way))


def _harmless(facts: Facts, present: list[str], driver: DriverChoice) -> bool:
    """Libraries of the same branch with no module, as an install that failed leaves them."""
    branches = {numbers(v)[0] for v in nvidia_packages.versions(facts.packages).values()}
    suffixes = {found[0] for name in present if (found := re.search(r"-\d{3}(-server)?", name))}
    ours = f"-{driver.branch}{'-server' * (driver.source == 'ubuntu')}"
    no_module = not any(map(nvidia_packages.is_module, present))
    return no_module and branches <= {driver.branch} and suffixes <= {ours}


def _for_kept(facts: Facts, present: list[str], branch: int, upgrade: bool) -> DriverPlan:
    modules = nvidia_packages.loadable(facts.packages)
    built_here = any("dkms" in name for name in modules)
    packages: list[str] = []
    if upgrade and modules:
        versions = nvidia_packages.versions(facts.packages)
        leftovers = {name for name, version in versions.items() if numbers(version)[0] != branch}
        # Not those of one kernel, which apt may have to remove.
        moving = [
            name
            for name in (*modules, *present)
            if not (name in leftovers or nvidia_packages.OF_ONE_KERNEL.match(name))
        ]
        packages += [*dict.fromkeys(moving), *_kernel(facts, headers=built_here)]
    elif built_here:
        packages += _kernel(facts, headers=True)[1:]
    if not (facts.driver.gpus or facts.driver.error):
        # Ubuntu's headless packages leave nvidia-smi out.
        series = (re.fullmatch(r"libnvidia-compute-(\d+(-server)?)", name) for name in present)
        packages += [f"nvidia-utils-{found[1]}" for found in series if found]
    return DriverPlan(True, tuple(dict.fromkeys(packages)))


def _fabric(rig: Rig, driver: DriverChoice, own: list[str]) -> list[str]:
    if not (rig.nvswitch or rig.subnet_managed):
        return []
    rows = table().nvidia_fabric
    names = own or rows[max((first for first in rows if int(first) <= driver.branch), key=int)]
    return [*names, "nvlsm", "infiniband-diags"] if rig.subnet_managed else names


def _kernel(facts: Facts, *, headers: bool) -> list[str]:
    """A signed module brings the newest kernel, which alone could lack its network drivers."""
    flavour, compiler = _flavour(facts), table().systems[facts.os].compiler
    tools = [f"linux-headers-{flavour}", *filter(None, [compiler])] if headers else []
    return [f"linux-image-{flavour}", *tools]


def _flavour(facts: Facts) -> str:
    """Of the installed kernel metapackages, the one with the newest kernel."""
    pattern = r"[a-z][\w.-]*" if facts.ubuntu else r"(?:cloud-|rt-)?amd64"
    versions = {
        found[1]: numbers(version)
        for name, version in facts.packages.items()
        if (found := re.fullmatch(f"linux-image-(?!unsigned|extra)({pattern})", name))
    }
    return max(versions, key=versions.__getitem__, default="generic" if facts.ubuntu else "amd64")
