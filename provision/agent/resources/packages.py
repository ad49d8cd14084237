from collections.abc import Sequence
from dataclasses import dataclass

from provision.agent import apt
from provision.agent.process import output
from provision.agent.resources.resource import Resource, State


@dataclass(frozen=True)
class Packages(Resource):
    """Packages that one run of apt installs. They are never removed.

    Installed ones keep their versions, unless `newest` is set.
    """

    names: Sequence[str]
    newest: bool = False
    # Whether what they recommend comes too. None leaves that to the node's apt.conf.
    recommends: bool | None = False

    kind = "packages"
    shared = True

    def expected(self) -> State:
        return dict.fromkeys(self.names, "installed")

    def probe(self) -> State:
        installed = apt.installed()
        outdated = apt.updates(self.names) if self.newest else {}
        return {
            name: "outdated" if name in outdated else "installed"
            for name in self.names
            if name in installed
        }

    def foresee(self) -> str:
        return apt.simulate(self._wanted(), *self._options()).summary

    def fix(self) -> None:
        # apt goes back only to a version that a pin insists on.
        back = ["--allow-downgrades"] if self.newest else []
        apt.install(self._wanted(), *self._options(), *back)

    def _options(self) -> list[str]:
        wanted = self.recommends
        if wanted is None:
            wanted = "true" in output("apt-config", "shell", "IS", "APT::Install-Recommends/b")
        return ["--install-recommends"] if wanted else []

    def _wanted(self) -> list[str]:
        present = self.probe()
        return [name for name in self.names if present.get(name) != "installed"]
