"""The command line, with no node."""

import socket
import sys
from importlib.metadata import version

import pytest

from tests.support.nodes import provision


@pytest.fixture
def run(tmp_path):
    """The inventory's host is a socket of ours, which nothing may connect to."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        (tmp_path / "hosts.yml").write_text(
            f"gpus:\n  hosts:\n    gpu1:\n      ansible_host: 127.0.0.1\n"
            f"      ansible_port: {server.getsockname()[1]}\n"
        )
        yield lambda *arguments, **more: provision(*arguments, home=tmp_path / "home", **more)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("apply gup1 --yes", 'Did you mean "gpu1"?'),
        ("apply all,!gpsu --yes", 'Did you mean "gpus"?'),
        ("apply all --yes --role nvida", 'Did you mean "nvidia"?'),
        ("plan all --skip tunning", 'Did you mean "tuning"?'),
        ("apply all --yes --allow close-port", 'Did you mean "close-ports"?'),
        ("verify all -e tuning_govenor=powersave", 'Did you mean "tuning_governor"?'),
        ("plan all -i missing.yml", "missing.yml"),
        ("plan all -e ansible_ssh_private_key_file=/missing", "/missing doesn't exist"),
        ("burnin start all --duration 24", "with its unit"),
        ("burnin report --from nowhere", "nowhere"),
        ("roles vlm", 'Did you mean "vllm"?'),
    ],
)
def test_a_mistake_exits_2_before_any_connection(run, arguments, message):
    assert message in run(*arguments.split()).expect(2).err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("nvidia_expected_gpu: 3", 'Did you mean "nvidia_expected_gpus"?'),
        ("nvidia_expected_gpus: three", "a whole number"),
        ("nvidia_install_for: 3x3009", 'Did you mean "3090"?'),
        ("tuning_governor: preformance", 'Did you mean "performance"?'),
        ("provision_skip_roles: [tensort]", 'Did you mean "tensorrt"?'),
        ("base_timezone: Europe/Londn", 'Did you mean "Europe/London"?'),
        ("burnin_duration: soon", "with its unit"),
        ("hardening_open_ports: [70000]", "no port 70000"),
        ('hardening_allowed_users: ["me\\nPermitRootLogin yes"]', "one line"),
        ("vllm_model: a b", "such as"),
        ("base_packages: [--force-yes]", "such as htop"),
    ],
)
def test_a_bad_setting_is_named_with_its_file_and_line(run, tmp_path, line, message):
    (tmp_path / "group_vars").mkdir()
    (tmp_path / "group_vars/gpus.yml").write_text(f"# settings\n{line}\n")
    error = run("apply", "all", "--yes").expect(2).err
    assert "group_vars/gpus.yml:2" in error
    assert message in error


def test_version(run):
    assert run("--version").expect(0).out == f"provision {version('provision')}\n"


@pytest.mark.parametrize(
    ("words", "completions"),
    [
        ("ver", ["verify"]),
        ("apply gpu", ["gpu1", "gpus"]),
        ("plan all --role t", ["tuning", "tensorrt", "tunnel"]),
    ],
)
def test_shell_completion(run, words, completions):
    shell = {"COMP_WORDS": f"provision {words}", "COMP_CWORD": str(len(words.split()))}
    assert run(_PROVISION_COMPLETE="complete_bash", **shell).out.split() == completions


def test_roles_are_listed_in_order_with_their_settings(run):
    names = [role["name"] for role in run("roles", "--json").expect(0).json]
    assert names[:4] == ["base", "hardening", "storage", "nvidia"]
    assert names[-1] == "burnin"
    assert 'burnin_duration: "24h"' in run("roles", "burnin").expect(0).out


def test_node_add_offline_and_remove_leave_the_file_as_it_was(run, tmp_path):
    inventory = tmp_path / "hosts.yml"
    original = f"# the rack\n{inventory.read_text()}# the end\n"
    inventory.write_text(original)
    run("node", "add", "gpu2", "--address", "gpu2.invalid", "--group", "gpus", "--offline").expect(
        0
    )
    assert "gpu2.invalid" in run("inventory", "list", "gpus").expect(0).out
    run("node", "remove", "gpu2").expect(0)
    assert inventory.read_text() == original


def test_python_dash_m_is_the_same_command(run):
    ran = run("-m", "provision", "--version", program=sys.executable)
    assert ran.expect(0).out == run("--version").out
