import shlex
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import Struct

from provision.errors import BadInput
from provision.inventory.ini_format import host_words
from provision.inventory.model import Origin, history
from provision.inventory.select import select_hosts
from provision.inventory.settings import load_settings

ONE = "# café\n[gpu]\ngpu1 ansible_host=192.0.2.1 note='a b'\n\n[gpu:vars]\na=1\n"


class Cuda(Struct):
    version: str = "auto"
    versions: tuple[str, ...] = ()
    enabled: bool = False


@pytest.fixture
def hosts(site):
    def read(text, name="hosts"):
        site(files={name: text if isinstance(text, bytes) else text.encode()})
        return select_hosts("all", Path(name))

    return read


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("[gpu]\na\n[gpu:var]\n", 3, 'Did you mean "vars"?'),
        ("[gpu]\na\n[gup:vars]\nb=1\n", 3, 'Did you mean "gpu"?'),
        ("[site:children]\ngup\n[gpu]\n", 2, 'Did you mean "gpu"?'),
        ("a\n[site:children]\na\n", 3, "It is a host"),
        ("[site:children]\na b\n", 2, "one group's name"),
        ("[a:children]\nb\n[b:children]\na\n", 2, "contain itself"),
        ("[my gpus]\n", 1, "no spaces"),
        ("[gpu\na\n", 1, "expected [group]"),
        ("[gpu] ; mine\n", 1, "before a comment"),
        ("[gpu]\na password = hunter2\n", 2, "no spaces around"),
        ("[gpu]\na password='hunter2\n", 2, "closing quotation"),
        ("[gpu]\npassword=hunter2\n", 2, "[group:vars]"),
        ("[gpu]\na\xa0b=1\n", 2, "no-break space"),
        ("[gpu]\na,b\n", 2, "commas"),
        ("[gpu]\na:\n", 2, "YAML"),
        ("[all:vars]\npassword: hunter2\n", 2, "name=value"),
        ("[all:vars]\na=1\nb=2\na=2\n", 4, "already on line 2"),
        ("[gpu]\na b=1 b=2\n", 2, "already on line 2"),
        ("[gpu]\na ansible_host=x\na ansible_host=y\n", 3, "already on line 2"),
        ("[gpu]\ng[0:99999999]\n", 2, "100,000 hosts"),
        ("[gpu]\ng[3:1]\n", 2, "backwards"),
        (ONE.encode("latin-1"), 1, "UTF-8"),
        (ONE.encode("utf-16"), 1, "UTF-8"),
    ],
)
def test_a_mistake_names_the_line_and_the_cause(hosts, text, line, words):
    with pytest.raises(BadInput) as caught:
        hosts(text)
    assert str(caught.value).startswith(f"hosts:{line}: ")
    assert words in str(caught.value)
    assert "hunter2" not in str(caught.value)


@given(st.text("a= \t'\"#\\é", max_size=12).map(lambda rest: f"h{rest}".strip()))
def test_a_host_line_splits_as_shlex_would(line):
    try:
        expected = shlex.split(line, comments=True)
    except ValueError:
        with pytest.raises(BadInput):
            host_words(line, Origin("hosts"))
    else:
        assert host_words(line, Origin("hosts")) == expected


def test_ranges_repeated_without_end_are_refused(hosts, monkeypatch):
    monkeypatch.setattr("provision.inventory.groups.MAX_MENTIONS", 50)
    with pytest.raises(BadInput, match=r"hosts:6: .* between them"):
        hosts("g[0:9]\n" * 1000)


@pytest.mark.parametrize("name", ["hosts", "hosts.ini", "hosts.yml", "prod.inv"])
@pytest.mark.parametrize(
    "text",
    [
        *(ONE.replace("\n", end) for end in ("\r\n", "\r", " \t\n", "\n\t")),
        *("\ufeff" + ONE, ONE.rstrip(), ONE.replace("gpu1 ", "gpu1\t"), ONE.replace("#", ";")),
    ],
)
def test_files_as_people_save_them(hosts, text, name):
    assert hosts(text, name) == hosts(ONE, name)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a cuda_version=12.10", Cuda("12.10")),
        ('a cuda_version="550.10" cuda_enabled=yes', Cuda("550.10", enabled=True)),
        ("a cuda_versions=12.10,13.0 cuda_enabled=True", Cuda("auto", ("12.10", "13.0"), True)),
        ("a\n[all:vars]\ncuda_version = 12.10  # new", Cuda("12.10")),
        ("a\n[all:vars]\ncuda_versions=['é', 1.10]", Cuda("auto", ("é", "1.10"))),
        ('a\n[all:vars]\ncuda_enabled="true"', Cuda(enabled=True)),
        ("a cuda_version='a#b' # c", Cuda("a#b")),
        ("a\n[all:vars]\ncuda_version='a # b' # c", Cuda("a # b")),
        ("a v=12.10\n[all:vars]\ncuda_version={{ v }}", Cuda("12.10")),
    ],
)
def test_values_reach_settings_as_typed(hosts, text, expected):
    assert load_settings(hosts(text)[0], {"cuda": Cuda})["cuda"] == expected


@pytest.mark.parametrize(
    "text",
    [
        "a\n[all:vars]\ncuda_version=auto  # checked",
        "a\n[all:vars]\ncuda_version=12.10 ; checked",
        "a cuda_version=x{{v}}\n[all:vars]\nv=auto # checked",
        "a\n\na cuda_version=ab#cd",
    ],
)
def test_a_comment_that_ansible_misreads_never_reaches_a_setting(hosts, text):
    (host,) = hosts(text)
    with pytest.raises(BadInput, match=r"hosts:3: .*whether .* starts a comment"):
        load_settings(host, {"cuda": Cuda})


def test_one_of_a_range_may_differ_and_remembers_the_rest(hosts):
    steps = history(hosts("[gpu]\ng[1:2] a=1\ng2 a=2\n")[1].variables["a"])
    assert [(step.value, str(step.origin)) for step in steps] == [(2, "hosts:3"), (1, "hosts:2")]
