from pathlib import Path

import pytest

from provision.errors import BadInput
from provision.inventory.select import select_hosts
from provision.inventory.target import target_of
from provision.ssh.target import Target


@pytest.fixture
def target(site):
    def read(variables, *overrides):
        path = site("all: {hosts: gpu1}", {"host_vars/gpu1.yml": variables})
        return target_of(select_hosts("gpu1", path, overrides)[0])

    return read


def test_every_connection_variable(target):
    assert target("""
        ansible_ssh_host: 192.0.2.1
        ansible_port: "2222"
        ansible_user: bob
        ansible_ssh_pass: 0123
        ansible_become_pass: !unsafe "a{{b"
        ansible_ssh_private_key_file: ~/.ssh/lab
        ansible_ssh_common_args: >
          -o ProxyCommand="ssh -W %h:%p bastion"
        ansible_ssh_extra_args: -4
        ansible_python_interpreter: /opt/python
        ansible_connection: ansible.builtin.ssh
        ansible_become_method: sudo
        unrelated: "{{ template }}"
    """) == Target(
        name="gpu1",
        address="192.0.2.1",
        user="bob",
        port=2222,
        key_file=str(Path.home() / ".ssh/lab"),
        ssh_arguments=("-o", "ProxyCommand=ssh -W %h:%p bastion", "-4"),
        password="0123",
        sudo_password="a{{b",
        python="/opt/python",
    )


def test_what_is_not_given_is_left_to_the_ssh_config(target):
    assert target("ansible_python_interpreter: auto_silent") == Target("gpu1", "gpu1")


def test_the_command_line_beats_any_spelling(target):
    assert target("ansible_ssh_user: bob", "ansible_user=eve").user == "eve"


def test_options_for_ssh_come_in_ansibles_order(target):
    assert target("""
        ansible_ssh_common_args: "-J {{ bastion }}"
        bastion: me@192.0.2.1
        ansible_timeout: 40
        ansible_host_key_checking: no
        ansible_ssh_args: -C
        ansible_user: "{{ login | default(omit) }}"
    """) == Target(
        "gpu1",
        "gpu1",
        ssh_arguments=(
            *("-C", "-o", "StrictHostKeyChecking=accept-new", "-o", "ConnectTimeout=40"),
            *("-J", "me@192.0.2.1"),
        ),
    )


def test_a_local_connection(target):
    assert target("ansible_connection: local").local


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("ansible_connection: winrm", 'expected "ssh" or "local"'),
        ("ansible_become_method: su", 'expected "sudo"'),
        ("ansible_become_user: postgres", 'expected "root"'),
        ("ansible_port: 70000", "at most 65535"),
        ("ansible_host: 192.0.2.1:22", "ansible_port"),
        ("ansible_host: -oProxyCommand=x", "host name"),
        ("ansible_user: -x", "a user name"),
        ("ansible_ssh_common_args: -o 'a", "closing quotation"),
        ("ansible_host: '{{ ip }}'", "'ip' is undefined"),
        ("ansible_password: [hunter2]", "got a list"),
    ],
)
def test_refusals(target, line, words):
    with pytest.raises(BadInput) as caught:
        target(line)
    message = str(caught.value)
    assert message.startswith(f"host_vars/gpu1.yml:1: {line.split(':')[0]}: ")
    assert words in message
    assert "hunter2" not in message


def test_an_interpreter_may_be_named_through_env(target):
    assert target("ansible_python_interpreter: /usr/bin/env python3.12").python == "python3.12"
