from unittest import mock

import pytest

from provision.engine import sites
from provision.engine.jobs import select_jobs
from provision.engine.reports import Change
from tests.support.sites import HOSTS, write

FILES = {"hosts.yml": HOSTS.replace("[own]", "[]")}
WITHDRAWAL, LEFT, FIX = ("withdraw", "delete"), ("withdraw", "leave"), ("fix", None)


@pytest.fixture
def job_from(tmp_path, monkeypatch):
    for site in ("first", "clone"):
        write(tmp_path / site, FILES)
    write(tmp_path, {"repo/group_vars/all.yml": "note: x", "elsewhere/notes": ""})

    def job(site, folder):
        monkeypatch.chdir(tmp_path / folder)
        return select_jobs("box", tmp_path / site / "hosts.yml", with_inputs=False)[0]

    return job


@pytest.mark.parametrize(
    ("made", "now", "asks_for"),
    [
        (("first", "first"), ("first", "elsewhere"), []),
        (("first", "first"), ("clone", "clone"), [WITHDRAWAL]),
        (("first", "repo"), ("first", "elsewhere"), [WITHDRAWAL, FIX]),
        (None, ("clone", "clone"), []),
    ],
    ids=["the same site", "a clone", "other variables", "an earlier release"],
)
def test_what_another_site_or_working_folder_needs_consent_for(job_from, made, now, asks_for):
    site, session = made and job_from(*made).site_id, mock.Mock(job=job_from(*now))

    def asks(action, effect):
        change = Change("file:/a", "own", "services", action, effect=effect, site=site)
        return sites.consents(session, [change])

    assert [kind for kind in (WITHDRAWAL, LEFT, FIX) if asks(*kind)] == asks_for
