import grp
from dataclasses import dataclass

from provision.agent.process import run
from provision.agent.resources.resource import Resource, State


@dataclass(frozen=True)
class SystemGroup(Resource):
    """A group, which is never removed."""

    kind = "system-group"

    def expected(self) -> State:
        return {"state": "present"}

    def probe(self) -> State:
        try:
            grp.getgrnam(self.name)
        except KeyError:
            return {}
        return self.expected()

    def fix(self) -> None:
        run("groupadd", "--system", "--", self.name)
