"""The vaults are written by the real ansible-vault."""

import json
import subprocess
import sys
from pathlib import Path
from textwrap import indent
from typing import Literal

import pexpect
import pytest
from msgspec import Struct
from typer.testing import CliRunner

from provision.cli.inventory import app
from provision.errors import BadInput
from provision.inventory import secrets
from provision.inventory.edit import Editor
from provision.inventory.select import select_hosts
from provision.inventory.settings import load_settings
from provision.inventory.target import target_of

PLAIN = {
    "file": "closed: hunter2-é\nnested: {hunter2: [hunter2]}\nvia: '{{ closed }}hunter2'\n",
    "value": "hunter2-inline\n",
    "inventory": "[gpu]\ngpu1 ansible_host=hunter2.example.com\n",
    "invalid": "a: 1\nhunter2: 1\nhunter2: 2\n",
}


class Role(Struct):
    text: str = ""
    count: int = 0
    word: Literal["hunter2-e", "other"] = "other"
    table: dict[str, int] = {}
    checked: str = ""

    def __post_init__(self):
        if self.checked:
            raise ValueError(f"role_checked: no such thing as {self.checked}")


@pytest.fixture(scope="module")
def sealed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vaults")
    for name, text in {**PLAIN, "password": "sésame\n"}.items():
        (folder / name).write_text(text)
    encrypt = [Path(sys.executable).with_name("ansible-vault"), "encrypt", "--vault-id"]
    for identity, *names in (["password", "file", "inventory", "invalid"], ["x@password", "value"]):
        command = [*encrypt, identity, *names]
        subprocess.run(command, cwd=folder, input="", capture_output=True, check=True)
    return {name: (folder / name).read_text() for name in PLAIN}


@pytest.fixture
def vaults(site, sealed, monkeypatch):
    monkeypatch.setattr(secrets, "_from_vaults", set())

    inline = f"inline: !vault |\n{indent(sealed['value'], '  ')}"

    def write(variables="", whole_file=True):
        files = {
            "password": "sésame\r\n",
            "wrong": "sesame\n",
            "group_vars/all/vars.yml": inline + variables,
            "group_vars/all/vault.yml": sealed["file"] if whole_file else "",
        }
        site("all: {hosts: gpu1}", files)

    return write


def host(password="password", path=None):
    return select_hosts("gpu1", path, vault_password_file=password and Path(password))[0]


def settings(password="password"):
    return load_settings(host(password), {"role": Role})["role"]


def test_a_file_and_a_value_open(vaults):
    vaults("role_text: '{{ closed }}'\nansible_become_password: '{{ inline }}'\n")
    assert settings().text == "hunter2-é"
    assert target_of(host()).sudo_password == "hunter2-inline"
    assert secrets.conceal("+name = hunter2-é;") == "+name = ********;"
    assert secrets.concealed({"a": [("hunter2-é", 1)]}) == {"a": [["********", 1]]}
    assert "hunter" not in str(secrets.concealed_difference("k=hunter1\n", "k=hunter2-é\n"))


def test_a_whole_inventory_opens_but_is_not_edited(vaults, sealed):
    vaults()
    path = Path("closed.ini")
    path.write_bytes(b"\xef\xbb\xbf" + sealed["inventory"].replace("\n", "\r\n").encode())
    assert target_of(host(path=path)).address == "hunter2.example.com"
    assert "hunter2" not in run(f"list -i {path}")
    with pytest.raises(BadInput, match="ansible-vault edit"):
        Editor(path, Path("password")).add("new", {}, [])


@pytest.mark.parametrize("whole_file", [True, False])
def test_a_wrong_or_missing_password_says_so(vaults, whole_file):
    vaults("role_text: \"{{ inline | default('x') }}\"\n", whole_file)
    with pytest.raises(BadInput, match=r"^group_vars/all/va.*:1: wrong vault password in wrong"):
        settings("wrong")
    with pytest.raises(BadInput, match="--vault-password-file"):
        settings(None)
    for command in ("list", "show gpu1"):
        with pytest.raises(BadInput, match="wrong vault password"):
            run(command, "wrong")


def test_a_value_that_is_not_needed_needs_no_password(vaults):
    vaults("role_text: \"{{ 'x' if true else inline }}\"\n", whole_file=False)
    assert settings(None).text == "x"


def test_the_password_from_a_program_named_in_the_environment(vaults, site, monkeypatch):
    vaults("role_text: '{{ inline }}'\n")
    site(files={"pass.sh": "#!/bin/sh\necho sésame\n"})
    Path("pass.sh").chmod(0o700)
    monkeypatch.setenv("ANSIBLE_VAULT_PASSWORD_FILE", "pass.sh")
    assert settings(None).text == "hunter2-inline"


def test_an_altered_vault_is_refused(vaults, sealed):
    vaults()
    for text, words in ((sealed["file"][:-2], "damaged"), (sealed["file"][:-5] + "\n", "altered")):
        Path("group_vars/all/vault.yml").write_text(text)
        with pytest.raises(BadInput, match=words):
            host()


def run(command, password="password"):
    arguments = [*command.split(), "--vault-password-file", password]
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


@pytest.mark.parametrize(
    "command",
    ["list", "list --json", "list --json --show-secrets", "show gpu1", "show gpu1 --json"],
)
def test_no_listing_has_the_plain_text(vaults, command):
    vaults(
        "ansible_host: '{{ inline }}'\na: ['{{ nested }}', '{{ nested | list }}']\n"
        "b: '{{ {}[closed] }}'\nc: '{{ hostvars.gpu1.via | lower }}'\nd: '{{ vars | string }}'\n"
        "e: \"{{ lookup('file', 'group_vars/all/vault.yml') }}\"\n"
    )
    Path("host_vars").mkdir()
    Path("host_vars/gpu1").write_text("closed_too: 1\nvia: open\n")
    output = run(command)
    assert "********" in output
    assert "hunter2" not in output


def test_a_value_is_listed_sealed_as_ansible_lists_it(vaults, sealed):
    vaults()
    variables = json.loads(run("list --json"))["_meta"]["hostvars"]["gpu1"]
    assert variables["inline"] == {"__ansible_vault": sealed["value"]}


@pytest.mark.parametrize(
    "line",
    [
        *(f"role_{name}: '{{{{ closed }}}}'" for name in ("count", "word", "checked")),
        "role_table: '{{ nested }}'",
        "role_text: '{{ {}[inline] }}'",
        "role_text: '{{ closed | regex_replace(closed ~ \"(\") }}'",
        "role_text: '{{ lookup(inline) }}'",
        "role_text: '{{ lookup(\"file\", inline) }}'",
    ],
)
def test_no_error_has_the_plain_text(vaults, line):
    vaults(line + "\n")
    with pytest.raises(BadInput, match=r"^group_vars/all/vars.yml:\d+: role_") as caught:
        settings()
    assert "hunter2-é" not in str(caught.value)
    assert "hunter2" not in str(caught.value).replace('expected "hunter2-e"', "")


def test_a_mistake_inside_a_vault_gives_only_its_line(vaults, sealed):
    vaults()
    Path("group_vars/all/vault.yml").write_text(sealed["invalid"])
    with pytest.raises(BadInput, match=r"^group_vars/all/vault.yml:3: ") as caught:
        host()
    assert "hunter2" not in str(caught.value)


def test_a_terminal_is_asked_once(vaults):
    vaults("ansible_password: '{{ inline }}'\n")
    script = (
        "from provision.inventory.select import select_hosts as select\n"
        "from provision.inventory.target import target_of\n"
        "print([len(target_of(select('all', None)[0]).password) for _ in 'ab'])"
    )
    child = pexpect.spawn(sys.executable, ["-c", script], encoding="utf-8", timeout=120)
    child.expect_exact("Vault password (group_vars/all/vault.yml:1): ")
    child.sendline("sésame")
    assert child.read().strip() == "[14, 14]"
