"""What `up` refuses, and what `down` removes and spares."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from provision.errors import BadInput, ProvisionError
from provision.lab import controller, login, site
from provision.lab.record import Lab
from tests.conftest import NODE_OS
from tests.lab.support import CHECKOUT, processes, traces

UP_KILLED_AT_STEP = f"""
import itertools, os, signal, sys
from provision.lab import site

steps = itertools.count(1)

def die_on_cue(event, arguments):
    if event in ("subprocess.Popen", "os.mkdir", "os.rename") and next(steps) == int(sys.argv[2]):
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(die_on_cue)
site.up(sys.argv[1], os_name="{NODE_OS}")
"""


def up_killed_at(step, directory):
    command = [sys.executable, "-B", "-c", UP_KILLED_AT_STEP, directory, str(step)]
    return subprocess.run(command, cwd=CHECKOUT).returncode


def assert_down_leaves_nothing(directory):
    site.down(directory)
    assert traces(directory) == []
    assert not directory.parent.exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"nodes": 0}, "from 1 to 200 nodes"), ({"os_name": "ubuntu24.04"}, 'mean "ubuntu-24.04"')],
)
def test_bad_options_are_refused(directory, options, message):
    with pytest.raises(BadInput, match=message):
        site.up(directory, **options)
    assert not directory.parent.exists()


def test_missing_tools_are_named_by_package(directory, monkeypatch):
    monkeypatch.setattr(controller, "search_path", lambda: "/nonexistent")
    with pytest.raises(BadInput, match=r"apt-get install .*mmdebstrap .*systemd-container"):
        site.up(directory)


def test_a_mac_is_told_that_a_lab_needs_linux(directory, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(BadInput, match="needs Linux"):
        patch.setattr(sys, "platform", "darwin")
        site.up(directory)


def test_ssh_without_a_lab_says_so(directory):
    with pytest.raises(BadInput, match="no lab in"):
        login.ssh_command(directory, "node1")


@pytest.mark.system
def test_without_root_up_says_so(directory, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    with pytest.raises(BadInput, match="needs root"):
        site.up(directory)


@pytest.mark.system
@pytest.mark.parametrize("name", ["hosts.yml", "known_hosts", "node1.log"])
def test_a_users_file_is_neither_replaced_nor_removed(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(BadInput, match=f"{name} already exists"):
        site.up(tmp_path)
    site.down(tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "mine"}
    assert traces(tmp_path) == []


@pytest.mark.system
@pytest.mark.parametrize(
    ("name", "message"), [("100%", "can't hold a lab"), ("file/lab", "not a directory")]
)
def test_an_unusable_directory_is_refused(tmp_path, name, message):
    (tmp_path / "file").touch()
    with pytest.raises(BadInput, match=message):
        site.up(tmp_path / name)
    assert traces(tmp_path / name) == []


@pytest.mark.system
def test_down_after_a_killed_node_spares_what_is_the_users(directory, monkeypatch):
    monkeypatch.setenv("SUDO_UID", "1234")
    site.up(directory)
    assert {path.stat().st_uid for path in (directory, *directory.iterdir())} == {1234}
    (directory / "notes").write_text("mine")
    (directory / "hosts.yml").write_text("mine too")
    (nspawn,) = (pid for pid, args in processes(directory).items() if "systemd-nspawn" in args)
    os.kill(nspawn, signal.SIGKILL)

    with subprocess.Popen(["cat", "-", Lab.at(directory).state], stdin=subprocess.PIPE) as onlooker:
        site.down(directory)
        site.down(directory)
        assert onlooker.poll() is None
        onlooker.kill()
    assert traces(directory) == []
    assert sorted(path.name for path in directory.iterdir()) == ["hosts.yml", "notes"]


@pytest.mark.system
def test_down_works_after_the_directory_was_deleted(directory):
    site.up(directory)
    shutil.rmtree(directory)
    assert traces(directory) != []
    assert_down_leaves_nothing(directory)


@pytest.mark.system
@pytest.mark.parametrize("step", [2, 6, 14, 19, 30, 41])
def test_down_cleans_up_after_a_killed_up(directory, step):
    assert up_killed_at(step, directory) == -signal.SIGKILL
    assert traces(directory) != []
    assert_down_leaves_nothing(directory)


@pytest.mark.heavy
def test_down_cleans_up_after_a_kill_at_every_step(directory):
    for step in itertools.count(1):
        status = up_killed_at(step, directory)
        assert_down_leaves_nothing(directory)
        if status != -signal.SIGKILL:
            break
    assert status == 0


@pytest.mark.system
def test_an_interrupted_up_cleans_up(directory, monkeypatch):
    def press_control_c(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(login, "wait_until_booted", press_control_c)
    with pytest.raises(KeyboardInterrupt):
        site.up(directory)
    assert traces(directory) == []
    assert not directory.parent.exists()


@pytest.mark.system
def test_a_node_that_cannot_boot_fails_with_its_last_words(directory, tmp_path, monkeypatch):
    nspawn = tmp_path / "systemd-nspawn"
    nspawn.write_text("#!/bin/sh\necho out of luck\nexit 1\n")
    nspawn.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with pytest.raises(ProvisionError, match=r"(?s)node1 stopped.*out of luck"):
        site.up(directory)
    assert traces(directory) == []


@pytest.mark.system
def test_a_record_from_a_newer_version_is_left_alone(directory):
    lab = Lab.at(directory)
    lab.state.mkdir(parents=True)
    lab.record.write_text(json.dumps({"format": 99}))
    with pytest.raises(ProvisionError, match="format 99"):
        site.down(directory)
    assert lab.record.exists()
    lab.record.unlink()
