import grp
from dataclasses import dataclass

from provision.agent.process import run
from provision.agent.resources.resource import Resource, State


@dataclass(frozen=True)
class Group(Resource):
    """A group, which is never removed. `system` matters only when it is made."""

    gid: int | None = None
    system: bool = False

    kind = "group"
    shared = True

    def expected(self) -> State:
        return {"state": "present", **({} if self.gid is None else {"gid": str(self.gid)})}

    def probe(self) -> State:
        try:
            return {"state": "present", "gid": str(grp.getgrnam(self.name).gr_gid)}
        except KeyError:
            return {}

    def fix(self) -> None:
        options = [] if self.gid is None else [f"--gid={self.gid}"]
        if self.probe():
            run("groupmod", *options, "--", self.name)
        else:
            run("groupadd", *options, *["--system"] * self.system, "--", self.name)
