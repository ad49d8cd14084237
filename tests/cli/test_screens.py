"""What a terminal of 100 columns and 40 rows shows."""

import io
import threading
from datetime import UTC, datetime, timedelta

import pexpect
import pytest
from rich.console import Console
from rich.text import Text

from provision.agent.resources.sshd import Sshd
from provision.api import Consent, Harm
from provision.api.firewall import RULES
from provision.burnin.sections import BurnIn, PlannedBurnIn
from provision.burnin.verdict import Verdict
from provision.cli.views import summary, terminal
from provision.cli.views.grouping import Roster
from provision.cli.views.plan import plan_lines
from provision.cli.views.plan_summary import summary_lines
from provision.cli.views.wrapping import print_lines
from provision.engine.jobs import select_jobs
from provision.engine.plan import downloads_of, remarks_of
from provision.engine.reports import Change, Check, Plan, Report, Result
from provision.errors import Outcome
from tests.engine.test_desired_state import desired_state_of
from tests.support.models import hub_answers_cached
from tests.support.nodes import CHECKOUT, PROVISION, environment
from tests.support.rigs import MUNGE_KEY, RIGS, node_of


def on_screen(lines, *, terminal=True):
    console = Console(file=io.StringIO(), force_terminal=terminal, color_system=None, width=100)
    print_lines(console, lines)
    return console.file.getvalue().splitlines()


def first_plan(node):
    """The longest plan that a rig can have: every one of its steps changes something."""
    desired = desired_state_of(node)

    def changes(step):
        where = (step.resource.key, step.role, step.stage)
        wanted = dict.fromkeys(getattr(step.resource, "names", ()), "installed")
        wanted = step.resource.expected() if isinstance(step.resource, Sshd) else wanted
        wanted = {"content": "new"} if step.resource.kind == "file" else wanted
        yield Change(*where, "fix", {name: (None, value) for name, value in wanted.items()})
        if step.resource.kind in ("sshd", "service") and step.resource.triggers():
            yield Change(*where, "settle", note="restart")

    found = [change for step in desired.steps for change in changes(step)]
    consents = [*desired.consents, Consent(Harm.CLOSE_PORTS, "close port 8080/tcp, used by nginx")]
    plan = Plan(found, list(remarks_of(desired)), desired.reboots_due, consents)
    plan.sections += [downloads_of(desired, plan, 250_000_000, more=True), PlannedBurnIn(86400)]
    return plan


@pytest.mark.parametrize("rig", RIGS)
def test_a_rig_s_summary_and_the_question_fit_on_one_screen(rig):
    with hub_answers_cached():
        jobs = select_jobs("all", CHECKOUT / "inventories" / rig / "hosts.yml", [MUNGE_KEY])
    plan = first_plan(node_of(rig))
    planned = {job.target.name: plan for job in jobs}
    if rig == "company":
        planned["p40"] = first_plan(node_of(rig, "provision_skip_roles=[vllm,tensorrt]"))
    rows = on_screen(summary_lines(Roster(list(planned)), planned))
    print("\n".join(rows))
    assert len(rows) < 40 and max(map(len, rows)) <= 100
    text = "\n".join(rows)
    assert "..." not in text
    assert rows[1].startswith(f"Summary: {len(plan.keys)} changes")
    order = ["needs consent", "password login goes off", "  hardening ", "250 MB"]
    assert "reboot, once, for: the NVIDIA driver, kernel arguments" in text
    assert sorted(order, key=text.index) == order
    assert ("GB for casperhansen" in " ".join(text.split())) == (rig == "trader")


@pytest.mark.parametrize(
    ("action", "content", "cautions"),
    [
        ("fix", (None, "22"), ["the firewall refuses"]),
        ("fix", ("22", "22, 80"), []),
        ("withdraw", ("22", None), ["provision's firewall goes off"]),
        ("undo", ("22", None), ["provision's firewall goes off"]),
        ("undo", (None, "22"), ["the firewall refuses"]),
    ],
)
def test_the_summary_says_when_the_firewall_comes_or_goes(action, content, cautions):
    changes = [
        Change(f"file:{RULES}", "hardening", "access", action, {"content": content}),
        Change(f"firewall:{RULES}", "hardening", "access", action, {"rules": content}),
    ]
    rows = on_screen(summary_lines(Roster(["a"]), {"a": Plan(changes, [], [], [])}))
    said = [row.strip().partition(" all ")[0] for row in rows if " firewall " in row]
    assert [row for row in said if not row.startswith("hardening")] == cautions


def test_the_summary_says_when_an_undo_only_unloads_the_firewall():
    unload = Change(f"firewall:{RULES}", "hardening", "access", "undo", {"rules": ("22", None)})
    rows = on_screen(summary_lines(Roster(["a"]), {"a": Plan([unload], [], [], [])}))
    assert "provision's firewall goes off" in map(str.strip, rows)


def test_a_reboot_alone_is_not_called_no_changes():
    plan = Plan([], [], ["your request"], [])
    assert next(plan_lines("a", plan, whole=False)).plain == "a: a reboot planned"
    assert summary.line(Report("a", Outcome.OK, plan=plan)) == "a: ok; plan: a reboot"


def test_a_new_file_s_body_needs_diff_and_a_changed_line_does_not():
    new = Change("file:/new", "base", "system", "fix", {"content": (None, "fresh\n")})
    old = Change("file:/old", "base", "system", "fix", {"content": ("a\n", "b\n")})

    def shown(whole):
        return [
            line.plain.strip()
            for line in plan_lines("a", Plan([new, old], [], [], []), whole=whole)
        ]

    assert "+b" in shown(False) and "+fresh" not in shown(False)
    assert "+fresh" in shown(True)


def test_lines_wrap_at_words_but_not_in_a_command_or_a_pipe():
    command = '"provision verify gpu1 --role tunnel"'
    text = Text(f"  {'word ' * 17}run {command} again")
    assert on_screen([text]) == [f"  {'word ' * 17}run", f"      {command} again"]
    assert on_screen([text], terminal=False) == [text.plain]
    key = f"restrict,port-forwarding,permitlisten=localhost:9000 ssh-ed25519 {'A' * 68} tunnel"
    assert on_screen([Text(key)]) == [key]


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "roles",
        "roles vllm",
        "stack --gpus 3x3090",
        "inventory show gpu1 -i inventories/trader/hosts.yml",
    ],
)
def test_a_listing_is_wrapped_to_the_terminal(command, tmp_path):
    shown = pexpect.run(
        f"{PROVISION} {command}", cwd=CHECKOUT, env=environment(tmp_path, COLUMNS="80"), timeout=120
    )
    rows = Text.from_ansi(shown.decode().replace("\r", "")).plain.splitlines()
    assert len(rows) > 8 and [row for row in rows if len(row) > 80 and " " in row.strip()] == []


def test_a_row_wraps_within_its_last_column():
    assert on_screen([Text(f"name   {'word ' * 19}end")])[1] == "       word end"


def test_progress_is_not_redrawn_in_the_middle_of_a_print(monkeypatch, tmp_path):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    waited = []
    with terminal.Terminal("apply", ["a"]) as shown, monkeypatch.context() as patch:
        redraw = threading.Thread(target=shown._live.refresh)

        def print_slowly(*_):
            redraw.start()
            redraw.join(0.2)
            waited.append(redraw.is_alive())

        patch.setattr(terminal, "print_lines", print_slowly)
        shown.changed("a", Change("file:/a", "base", "system", "fix"))
        redraw.join()
    assert waited == [True]


def test_a_run_accounts_for_each_difference_from_its_plan():
    a, b, c = (Change(f"file:/{name}", "base", "system", "fix") for name in "abc")
    report = Report("x", Outcome.OK, plan=Plan([a, b], [], [], []), changes=[a, c])
    assert summary.line(report) == "x: ok; changes: 2 (2 planned, 1 added, 1 not needed)"


@pytest.mark.parametrize("days", [0, 40])
def test_an_old_verdict_shows_its_date(days):
    started = datetime.now(UTC) - timedelta(days=days, seconds=70)
    verdict = Verdict(Outcome.OK, "PASS", [], [], run_id=f"{started:%Y%m%dT%H%M%SZ}", seconds=60)
    console = Console(file=io.StringIO())
    summary.show(console, [Report("x", Outcome.OK, sections=[BurnIn(verdict=verdict)])], "")
    said = console.file.getvalue()
    assert (f"{started.astimezone():%F}" in said, "40 days ago" in said) == (bool(days),) * 2


def test_json_has_no_titles_and_keeps_its_words():
    check = Check("a", "b", Result.PASSED, "", 0, "A title")
    report = Report("x", Outcome.OK, reboot="owed: a kernel", checks=[check])
    assert list(report.to_json()["checks"][0]) == ["role", "name", "result", "message", "seconds"]
    assert report.to_json()["reboot"] == "owed: a kernel"
    assert "reboot: pending: a kernel" in summary.line(report)
