import os
import re
import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from provision.agent import apt, dkms, nvidia_packages
from provision.agent.process import StepError, run
from provision.agent.resources.kernel_module import KernelModule
from provision.agent.resources.resource import Resource, State

_UNINSTALLER = Path("/usr/bin/nvidia-uninstall")
# What may go along with an old driver, because it can't work without it.
_NVIDIAS = re.compile(
    r"nvidia|^cuda|^lib(nv(?!me|pair)|nccl|accinj|xnvctrl)"
    r"|^libcu(da|blas|dla|dnn|fft|file|inj|pti|rand|solver|sparse|tensor)"
)

_DRIVERLESS = (
    "\nThe old driver has been removed, so the next boot would have none. "
    "Apply again, with one that builds, before you reboot."
)


@dataclass(frozen=True)
class NvidiaDriver(Resource):
    """Packages of one driver version that starts with `version`. apt's choice is checked first.

    With `replaces`, the driver that is there goes, whether from packages or from a .run file.
    """

    version: str
    packages: Sequence[str]
    # Installed too where apt has them and they conflict with nothing.
    optional: Sequence[str] = ()
    replaces: bool = False
    newest: bool = False

    kind = "nvidia-driver"

    def expected(self) -> State:
        return {
            "version": self.version,
            "packages": " ".join(self.packages),
            "nvidia-smi": "present",
            **({"to remove": "nothing"} if self.replaces else {}),
            **({"updates": "none"} if self.newest else {}),
        }

    def probe(self) -> State:
        installed = apt.installed()
        present = {name: installed[name] for name in self.packages if name in installed}
        found = sorted(set(nvidia_packages.versions(present).values()))
        state: State = {
            "version": self.version if self._agree(found) else " and ".join(found) or None,
            "packages": " ".join(present) or None,
            "nvidia-smi": "present" if shutil.which("nvidia-smi") else None,
        }
        if self.replaces:
            runfile = ["the .run installation"] if _UNINSTALLER.exists() else []
            leaving = self._strangers(installed, _closure(self.packages) or present)
            state["to remove"] = " ".join([*runfile, *leaving]) or "nothing"
        if self.newest:
            updates = (" ".join(update) for update in apt.updates(self.packages).items())
            state["updates"] = ", ".join(updates) or "none"
        return state

    def fix(self) -> None:
        apt.update()
        began, earlier = time.time(), apt.installed()
        module = KernelModule("nvidia")
        had_one = module.probe()
        if apt.unfinished():
            apt.mend()
        request = self._request(earlier)
        # The uninstaller also deletes files that packages own.
        options = ["--reinstall"] if self.replaces and _UNINSTALLER.exists() else []
        if options:
            # Or a download that fails would leave the node with no driver.
            apt.install(request, *options, "--download-only", may_remove=True)
            run(str(_UNINSTALLER), "--silent", timeout=1800)
        try:
            apt.install(request, *options, may_remove=True)
        except StepError:
            if failure := dkms.failure(began):
                dkms.free_apt(earlier)
                lost = _DRIVERLESS if had_one and not module.probe() else ""
                raise StepError(failure + lost) from None
            raise

    def _request(self, installed: Mapping[str, str]) -> list[str]:
        request, module = list(self.packages), self.packages[0]
        missing = [name for name in request if name not in installed]
        if self.replaces:
            closure = _closure(self.packages)
            staying = [name for name in nvidia_packages.of_driver(installed) if name in closure]
            request += [*staying, *(f"{name}-" for name in self._strangers(installed, closure))]
        elif missing and module in installed and not (self.newest or self._flaw(missing)):
            return missing
        if flaw := self._flaw(request):
            raise StepError(f"nothing was installed, because {flaw}")
        for name in self.optional:
            with_it = [*(other for other in request if other != f"{name}-"), name]
            if not self._flaw(with_it):
                request = with_it
        return request

    def _flaw(self, request: Sequence[str]) -> str | None:
        """What is wrong with the way that apt would meet it."""
        plan = apt.simulate(request)
        if plan.refusal:
            return f"apt can't install these packages:\n  {plan.refusal}"
        if lost := [name for name in plan.removed if not self._may_go(name)]:
            return f"apt would remove {' '.join(lost)}. Remove them yourself if you can spare them."
        installed = apt.installed()
        ours = {name: installed[name] for name in self.packages if name in installed}
        outcome = nvidia_packages.versions({**ours, **plan.installed})
        found = {version: name for name, version in sorted(outcome.items(), reverse=True)}
        if self._agree(list(found)):
            return None
        strays = [version for version in found if not self._is_wanted(version)]
        listing = ", ".join(f"{found[version]} {version}" for version in strays or found)
        if not strays:
            return f"the versions that apt has differ: {listing}. Its mirror may be mid-update."
        return (
            f"apt would bring another driver than {self.version}: {listing}. "
            "That name may have become transitional. Set nvidia_driver to a branch that it has."
        )

    def _may_go(self, name: str) -> bool:
        """An older kernel's signed module can't stay beside a newer driver."""
        return bool((_NVIDIAS if self.replaces else nvidia_packages.OF_ONE_KERNEL).search(name))

    def _strangers(self, installed: Mapping[str, str], ours: Mapping[str, str]) -> list[str]:
        versions = nvidia_packages.versions(installed)
        harmless = {
            name
            for name in self.optional
            if name not in versions or self._is_wanted(versions[name])
        }
        # The running kernel's signed module brings its own objects and signatures.
        for module in filter(nvidia_packages.OF_ONE_KERNEL.match, self.optional):
            harmless.update(filter(nvidia_packages.OF_ONE_KERNEL.match, _closure([module])))
        return [
            name
            for name in nvidia_packages.of_driver(installed)
            if name not in ours and name not in harmless
        ]

    def _agree(self, versions: Sequence[str]) -> bool:
        return len(versions) == 1 and self._is_wanted(versions[0])

    def _is_wanted(self, version: str) -> bool:
        return f"{version}.".startswith(f"{self.version}.")


def _closure(packages: Sequence[str]) -> dict[str, str]:
    """All that they need, as on a system with nothing installed."""
    return apt.simulate(packages, f"-oDir::State::status={os.devnull}").installed
