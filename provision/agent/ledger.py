"""The node's record of what we changed, what was there before, and what is still owed."""

import json
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from provision.agent import disk
from provision.agent.process import StepError

PATH = disk.STATE / "ledger.json"
VERSION = 1
REBOOT = "reboot:"


def reboot_reasons(owed: Iterable[str]) -> list[str]:
    return sorted(debt.removeprefix(REBOOT) for debt in owed if debt.startswith(REBOOT))


class Ledger:
    def __init__(self) -> None:
        text = disk.read(PATH)
        try:
            stored: dict[str, Any] = {"version": VERSION} if text is None else json.loads(text)
        except ValueError as error:
            raise StepError(f"{PATH} is damaged ({error}). Restore it or move it away.") from None
        if stored["version"] > VERSION:
            raise StepError(f"{PATH} was written by a newer provision. Upgrade this one.")
        self.resources: dict[str, dict[str, Any]] = stored.get("resources", {})
        self.has_inventory: bool = stored.get("has_inventory", False)
        rebooted = stored.get("boot_id") != disk.boot_id()
        self.owed: set[str] = {
            debt for debt in stored.get("owed", []) if not (rebooted and debt.startswith(REBOOT))
        }

    def record(self, key: str, role: str, stage: str, before: Any, owes: Iterable[str]) -> None:
        """Called before a change. What was there before our first change is kept."""
        entry = self.resources.setdefault(key, {"before": before, "owes": []})
        entry.update(role=role, stage=stage, owes=sorted({*entry["owes"], *owes}))
        self.owe(owes)

    def hand_over(self, claimants: Mapping[str, str], complete_roles: Collection[str]) -> None:
        """A renamed role changes nothing, yet from now on it alone may withdraw its entries."""
        moved = {
            key: claimants[key]
            for key, entry in self.resources.items()
            if entry["role"] in complete_roles and claimants.get(key) not in (None, entry["role"])
        }
        for key, role in moved.items():
            self.resources[key]["role"] = role
        if moved:
            self._save()

    def owes_by_role(self) -> dict[str, list[str]]:
        """What withdrawing each role would owe to resources that have no entry of their own."""
        owes: dict[str, set[str]] = {}
        for entry in self.resources.values():
            owes.setdefault(entry["role"], set()).update(entry["owes"])
        return {role: sorted(debts - self.resources.keys()) for role, debts in owes.items()}

    def owe(self, debts: Iterable[str]) -> None:
        self.owed.update(debts)
        self._save()

    def paid(self, debt: str) -> None:
        self.owed.discard(debt)
        self._save()

    def forget(self, key: str) -> None:
        del self.resources[key]
        self.paid(key)

    def _save(self) -> None:
        stored = {
            "version": VERSION,
            "boot_id": disk.boot_id(),
            "has_inventory": self.has_inventory,
            "resources": self.resources,
            "owed": sorted(self.owed),
        }
        disk.write(PATH, json.dumps(stored, indent=1) + "\n", 0o600)
