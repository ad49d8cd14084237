"""What differs from Ansible. test_against_ansible.py has what is the same."""

import subprocess
import sys

import pytest
import yaml

from provision.errors import BadInput
from provision.inventory.select import select_hosts
from provision.inventory.values import resolved

DOUBLING = "".join(f"s{n + 1}: '{{{{ s{n} }}}}{{{{ s{n} }}}}'\n" for n in range(40))
LISTS = "".join(f"l{n + 1}: '{{{{ [l{n}, l{n}] }}}}'\n" for n in range(40))


@pytest.fixture
def render(site):
    def read(source, *overrides):
        variables = f"{yaml.safe_dump({'a': source})}v: 12.10\ns0: x\nl0: x\n{DOUBLING}{LISTS}"
        path = site("all: {hosts: gpu1}", {"group_vars/all.yml": variables})
        return resolved(select_hosts("gpu1", path, overrides)[0], "a").value

    return read


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("{{ v }}", "12.10"),
        ("cuda-{{ v | replace('.', '-') }}", "cuda-12-10"),
        ("{{ hostvars.gpu1.v ~ '' }}", "12.10"),
        ("{{ v is version('12.9', '>') }}", "True"),
        ("{{ v + 1 }}", "13.1"),
        ("{{ ansible_host }}", "gpu1"),
    ],
)
def test_a_version_stays_as_typed(render, source, text):
    assert str(render(source)) == text


def test_a_template_sees_the_command_line(render):
    assert render("{{ hostvars.gpu1.s1 }}", "s0=y") == "yy"


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("{{ lookup('pipe', 'true') }}", 'not "pipe"'),
        ("{{ lookup.__globals__ | default(1) }}", "may not use"),
        ("{% include 'hosts.yml' %}", "no loader"),
        ("{{ 9 | random }}", "seed"),
        ("{{ a }}", "needs itself: a > a"),
        ("{{ v | ipaddr }}", "No filter named 'ipaddr'"),
        ("hunter2{{", "!unsafe"),
        ("{{ ansible_default_ipv4.address }}", "facts are not available"),
        ("{{ 'x' * 10 ** 12 }}", "1,000,000"),
        ("{{ 9 ** (9 ** 9) }}", "1,000,000"),
        ("{{ s40 }}", "1,000,000"),
        ("{{ l40 }}", "100,000"),
    ],
)
def test_a_refusal_names_the_place_and_the_cause(render, source, words):
    with pytest.raises(BadInput, match=r"^group_vars/all.yml:1: a: can't render it") as caught:
        render(source)
    assert words in str(caught.value)
    assert "hunter2" not in str(caught.value)


def test_jinja_and_cryptography_load_only_when_needed(site):
    site("all: {hosts: gpu1, vars: {unused: '{{ x }}', closed: !vault x}}")
    script = (
        "import sys\n"
        "from provision.inventory.select import select_hosts\n"
        "from provision.inventory.target import target_of\n"
        "target_of(select_hosts('all', None)[0])\n"
        "assert not {'jinja2', 'cryptography'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
