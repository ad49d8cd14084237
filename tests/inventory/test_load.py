from pathlib import Path

import pytest

from provision.errors import BadInput
from provision.inventory.model import history
from provision.inventory.select import select_hosts

ONE = "gpu:\n  hosts:\n    gpu1:\n      ansible_host: 192.0.2.1  # café\n"
HOST = "gpu:\n  hosts:\n    gpu1:\n      "
LAUGHS = "all:\n  vars:\n    a0: &a0 [x]\n" + "".join(
    f"    a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]\n" for n in range(12)
)


def refusal(pattern="all", path=None):
    with pytest.raises(BadInput) as caught:
        select_hosts(pattern, path)
    return str(caught.value)


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("gpu:\n  hots:\n    gpu1:\n", 2, 'Did you mean "hosts"?'),
        ("gpu:\n  gpu1:\n", 2, 'Did you mean "hosts"?'),
        ("gpu:\n  ansible_user: bob\n", 2, 'Did you mean "vars"?'),
        ("all:\n  gpu:\n    hosts:\n", 2, 'Did you mean "children"?'),
        ("gpu:\n  hosts:\n    - gpu1\n", 2, "no dashes"),
        ("gpu:\n  hosts:\n    gpu1\n    gpu2\n", 3, "line of its own"),
        ("gpu:\n  hosts:\n    gpu1:\n    vars:\n      a: 1\n", 4, "indented as a host"),
        ("gpu:\n  hosts:\n    gpu1:\n    gpu1:\n", 4, "already on line 3"),
        ("gpu:\n  hosts:\n    101:\n", 3, "quotes"),
        ("gpu:\n  hosts:\n\tgpu1:\n", 3, "tab"),
        ("gpu:\n  hosts:\n    gpu[3:1]:\n", 3, "backwards"),
        ("gpu:\n  hosts:\n    gpu[1-3]:\n", 3, "not a range"),
        ("gpu:\n  hosts:\n    gpu[01:100]:\n", 3, "same width"),
        ("gpu:\n  hosts:\n    gpu[1:3:\n", 3, "bracket"),
        ("gpu:\n  hosts:\n    gpu[0:99999999999]:\n", 3, "100,000 hosts"),
        ("gpu:\n  hosts:\n    g[0:999][0:999]:\n", 3, "100,000 hosts"),
        ("a:\n  children:\n    a:\n", 3, "a > a"),
        ("a:\n  children:\n    all:\n", 3, "contain itself"),
        ("a:\n---\nb:\n", 2, "second YAML document"),
        ("- gpu1\n", 1, "expected groups"),
        ("plugin: aws_ec2\n", 1, "plugins are not supported"),
        ("$ANSIBLE_VAULT;1.1;AES256\n3030\n", 1, "vault"),
        (HOST + "a: {{ b }}\n", 4, "Quote"),
        (HOST + "a:\xa01\n      b: 2\n", 4, "no-break space"),
        (HOST + "a: &a [*a]\n", 4, "no anchor"),
        (HOST + "a: é\x00\n", 4, "control character"),
        pytest.param(HOST + "a: " + "[" * 200, 4, "100 levels", id="deep"),
        pytest.param(LAUGHS, 9, "1,000,000 values", id="aliases"),
        (ONE.encode("latin-1"), 4, "UTF-8"),
        (ONE.encode("utf-16"), 1, "UTF-8"),
    ],
)
def test_a_bad_inventory_names_the_line_and_the_cause(site, text, line, words):
    site(text)
    message = refusal()
    assert message.startswith(f"hosts.yml:{line}: ")
    assert words in message


@pytest.mark.parametrize(
    "line", [": *hunter2", ": !hunter2", ': "hunter2', ": @hunter2", ":hunter2", "=hunter2: x"]
)
def test_a_syntax_error_does_not_echo_the_password(site, line):
    site(f"{HOST}ansible_password{line}\n")
    assert "hunter2" not in refusal()


@pytest.mark.parametrize(
    "text",
    [ONE.replace("\n", "\r\n"), "\ufeff" + ONE, ONE.replace("\n", " \t\n"), ONE.rstrip()],
)
def test_files_as_people_save_them(site, text):
    plain = select_hosts("all", site(ONE))
    empty_files = {"group_vars/gpu.yml": "", "host_vars/gpu1.yml": "---\n# nothing\n"}
    assert select_hosts("all", site(text, empty_files)) == plain


def test_a_script_is_neither_run_nor_misread(site):
    site(files={"cloud": "#!/bin/sh\ntouch ran\n"})
    Path("cloud").chmod(0o755)
    assert "scripts are not supported" in refusal(path=Path("cloud"))
    assert not Path("ran").exists()


def test_the_working_folders_variables_count_unless_it_is_another_site(site):
    site(files={"lab/hosts.yml": ONE, "group_vars/all.yml": "a: 1\n"})
    assert "a" in select_hosts("gpu1", Path("lab/hosts.yml"))[0].variables
    site(ONE)
    assert "a" not in select_hosts("gpu1", Path("lab/hosts.yml"))[0].variables


def test_a_removed_neighbours_file_is_no_misspelling(site):
    files = {"host_vars/nodeb.yml": "", "group_vars/gpu.yml": "", "group_vars/gpus.yml": ""}
    assert select_hosts("all", site("gpu: {hosts: nodea}\nweb1:", files | {"group_vars/deb1": ""}))


@pytest.mark.parametrize(
    ("file", "meant"),
    [
        ("group_vars/gpus.yml", "gpu"),
        ("group_vars/All/main.yml", "all"),
        ("group_vars/gpu.ylm", "gpu.yml"),
        ("host_vars/gup1.yml", "gpu1"),
        ("host_vars/gpu01.yml", "gpu1"),
        ("groups_vars/gpu.yml", "group_vars"),
    ],
)
def test_a_misnamed_vars_file_is_an_error(site, file, meant):
    site(ONE, {file: "a: 1\n"})
    assert refusal().endswith(f'Did you mean "{meant}"?')


def test_vars_files_of_other_hosts_and_groups_are_left_alone(site):
    vault = "$ANSIBLE_VAULT;1.1;AES256\n3030\n"
    site(ONE + "web:\n", {"host_vars/gpu2.yml": "a: 1\n", "group_vars/web.yml": vault})
    assert list(select_hosts("gpu", None)[0].variables) == ["ansible_host"]


def test_a_variable_remembers_what_it_overrode(site):
    site("all:\n  vars: {a: 1}\n  hosts:\n    gpu1: {a: 3}\n", {"group_vars/all": "\na: 2\n"})
    (host,) = select_hosts("gpu1", None, ["a=4"])
    assert [(step.value, str(step.origin)) for step in history(host.variables["a"])] == [
        (4, "-e"),
        (3, "hosts.yml:4"),
        (2, "group_vars/all:2"),
        (1, "hosts.yml:2"),
    ]


def test_where_the_inventory_is_found(site, monkeypatch):
    assert "-i PATH" in refusal()
    site(files={f"{name}.yaml": f"all: {{hosts: {name}1}}" for name in ("hosts", "env", "flag")})
    assert select_hosts("all", None)[0].name == "hosts1"
    monkeypatch.setenv("PROVISION_INVENTORY", "env.yaml")
    assert select_hosts("all", None)[0].name == "env1"
    assert select_hosts("all", Path("flag.yaml"))[0].name == "flag1"
    assert refusal(path=Path("flag.yml")).endswith('Did you mean "flag.yaml"?')
