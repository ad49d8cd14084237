"""`make test` and the lab on an Ubuntu controller."""

import os
import platform
import re
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from provision.errors import ProvisionError
from provision.lab import cache, keyring, releases, site
from tests.lab.support import CHECKOUT, on


def pretend_ubuntu(monkeypatch, version):
    fields = {"ID": "ubuntu", "VERSION_ID": version}
    monkeypatch.setattr(platform, "freedesktop_os_release", lambda: fields)


def test_the_tests_get_debian_nodes_there_too(monkeypatch):
    pretend_ubuntu(monkeypatch, "24.04")
    assert releases.choose(None).name == "debian-13"


def test_the_systems_own_pip_is_only_asked_to_install_uv():
    """Ubuntu 22.04 has pip 22.0.2, which lacks options such as --python."""
    text = (CHECKOUT / "Makefile").read_text()
    (call,) = re.findall(r"\.tools/bin/(?:pip|python -m pip).*", text)
    assert call == ".tools/bin/pip install --quiet $(shell grep '^uv==' requirements.lock)"


def test_only_missing_packages_are_installed_and_no_service_is_restarted(tmp_path):
    apt = tmp_path / "apt-get"
    apt.write_text('#!/bin/sh\necho "needrestart suspended: $NEEDRESTART_SUSPEND; $*"\n')
    apt.chmod(0o755)
    path = f"PATH={tmp_path}:{os.defpath}"
    done = subprocess.run(
        ["sh", CHECKOUT / "scripts/system-packages.sh", "dpkg", "not-installed"],
        env={"PATH": os.defpath, "SUDO": f"env -i {path}"},  # sudo too drops the environment
        capture_output=True,
        text=True,
        check=True,
    )
    install = done.stdout.splitlines()[-1]
    assert install.startswith("needrestart suspended: 1; install ")
    assert [word for word in install.split()[4:] if not word.startswith("-")] == ["not-installed"]


def test_the_readme_installs_make_before_it_uses_it():
    readme = (CHECKOUT / "README.md").read_text()
    assert "apt-get install make" in readme.partition("sudo make")[0]


@pytest.mark.heavy
def test_a_debian_node_is_built_on_22_04_whose_debian_keys_are_too_old(
    directory, tmp_path, monkeypatch
):
    """On Debian, Debian 12's archive stands in for Ubuntu 24.04's as the source of newer keys."""
    old = tmp_path / "old/debian-archive-keyring.gpg"
    old.parent.mkdir()
    old.write_bytes(Path("/usr/share/keyrings/debian-archive-bullseye-automatic.gpg").read_bytes())
    monkeypatch.setitem(
        releases.RELEASES, "debian-13", replace(releases.RELEASES["debian-13"], keyring=old)
    )
    monkeypatch.setattr(cache, "ROOT", tmp_path / "cache")
    pretend_ubuntu(monkeypatch, "24.04")
    with pytest.raises(ProvisionError, match="not signed"):
        site.up(directory)

    pretend_ubuntu(monkeypatch, "22.04")
    if not keyring.SOURCE.keyring.exists():
        monkeypatch.setattr(keyring, "SOURCE", releases.RELEASES["debian-12"])
    site.up(directory)
    assert on(directory, "node1", ". /etc/os-release; echo $VERSION_ID") == "13"
    site.down(directory)
