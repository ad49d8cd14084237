import grp
from dataclasses import dataclass
from typing import Any

from provision.agent.process import run
from provision.agent.resources.resource import Resource, State


@dataclass(frozen=True)
class Membership(Resource):
    """`name` is "ACCOUNT in GROUP"."""

    kind = "membership"
    shared = True

    def expected(self) -> State:
        return {"member": "yes"}

    def probe(self) -> State:
        account, _, name = self.name.split()
        member = any(group.gr_name == name and account in group.gr_mem for group in grp.getgrall())
        return self.expected() if member else {}

    def fix(self) -> None:
        account, _, group = self.name.split()
        run("gpasswd", "--add", account, group)

    @classmethod
    def snapshot(cls, name: str) -> Any:
        return cls(name).probe()

    @classmethod
    def restore(cls, name: str, before: Any) -> None:
        if before != cls(name).probe():
            account, _, group = name.split()
            run("gpasswd", "--add" if before else "--delete", account, group)
