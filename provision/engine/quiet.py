"""What a run would do that quiet hours hold back."""

from collections.abc import Iterable

from provision.api import Consent, Stage
from provision.engine.consent import in_quiet_hours
from provision.engine.reports import Change
from provision.engine.roles import ORDER
from provision.engine.session import Session

# A node that goes down a minute before the opening isn't serving again by then.
_LEAD_SECONDS = 15 * 60


def applies(session: Session) -> bool:
    return bool(in_quiet_hours(session, "", _LEAD_SECONDS))


def for_changes(session: Session, changes: Iterable[Change]) -> list[Consent]:
    subjects = dict.fromkeys(change.subject for change in changes if _interrupts(change))
    return [
        consent
        for subject in subjects
        for consent in in_quiet_hours(session, f"interrupt {subject}", _LEAD_SECONDS)
    ]


def for_reboot(session: Session) -> list[Consent]:
    return in_quiet_hours(session, "reboot", _LEAD_SECONDS)


def _interrupts(change: Change) -> bool:
    """Starting what is down, or adding what wasn't there, interrupts nothing."""
    if change.role not in ORDER:
        return _site_interrupts(change)
    if change.stage != Stage.SERVICES or change.key.startswith("command:"):
        return False
    if change.action == "fix":
        return not (change.is_new or change.key.startswith("service:"))
    return change.action in ("settle", "withdraw")


def _site_interrupts(change: Change) -> bool:
    """A site's steps share the stage of our services only to come after them."""
    if Stage(change.stage).guarded:
        return False
    if change.action == "withdraw":
        return change.key.startswith(("service:", "unit:"))
    stops = change.key.startswith("unit:") and change.differences.get("state", ("", ""))[1]
    return change.action == "settle" or stops == "stopped"
