from typing import Annotated, Literal

import pytest
from msgspec import Meta, Struct

from provision.errors import BadInput
from provision.inventory.select import select_hosts
from provision.inventory.settings import load_settings


class Peer(Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    address: str
    port: int = 22


class Nvidia(Struct, kw_only=True, frozen=True):
    expected_gpus: Annotated[int, Meta(ge=0, le=64)] | None = None
    driver: str = "auto"
    install_for: Annotated[
        Annotated[str, Meta(pattern=r"^\d+x\w+$")] | None, Meta(extra={"hint": "such as 3x3090"})
    ] = None
    licence: Annotated[str, Meta(pattern="^ok", extra={"secret": True})] = "ok"


class Tuning(Struct, kw_only=True, frozen=True):
    enabled: bool = False
    cores: int | Literal["auto"] = "auto"
    governor: Literal["performance", "powersave", "off"] = "performance"
    share: float = 0.5
    ssh_port: int = 22
    packages: tuple[str, ...] = ()
    gpus: tuple[int, ...] | Literal["all"] = "all"
    sysctls: dict[str, str] = {}
    peers: tuple[Peer, ...] = ()

    def __post_init__(self):
        if self.share > 1:
            raise ValueError("tuning_share: more than the whole.")


@pytest.fixture
def load(site):
    def read(variables, *overrides):
        path = site("all: {hosts: gpu1}", {"group_vars/all.yml": variables})
        (host,) = select_hosts("gpu1", path, overrides)
        return load_settings(host, {"nvidia": Nvidia, "tuning": Tuning})

    return read


@pytest.mark.parametrize(
    ("name", "typed", "expected"),
    [
        *(("nvidia_driver", text, text) for text in ("12.10", "550.10", "580", "no", "1:30")),
        ("nvidia_driver", '"{{ branch | default(550.10) }}"', "550.10"),
        *(("tuning_enabled", text, True) for text in ("yes", '"true"', "True")),
        ("tuning_enabled", "'no'", False),
        ("nvidia_expected_gpus", '"3"', 3),
        ("nvidia_expected_gpus", "0", 0),
        ("nvidia_expected_gpus", "null", None),
        ("tuning_cores", "4", 4),
        ("tuning_governor", "off", "off"),
        ("tuning_share", "1", 1.0),
        ("tuning_packages", "htop", ("htop",)),
        ("tuning_packages", "[a, 1.10]", ("a", "1.10")),
        ("tuning_gpus", "0", (0,)),
        ("tuning_gpus", "all", "all"),
        ("tuning_sysctls", "{vm.swappiness: 1}", {"vm.swappiness": "1"}),
        ("tuning_peers", "{address: a, port: '2'}", (Peer(address="a", port=2),)),
    ],
)
def test_values_arrive_as_they_were_meant(load, name, typed, expected):
    prefix, _, field = name.partition("_")
    for settings in (load(f"{name}: {typed}"), load("", f"{name}={typed}")):
        value = getattr(settings[prefix], field)
        assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (
            "nvidia_expected_gpus: -1",
            ': expected a whole number (at least 0 and at most 64), got "',
        ),
        ("nvidia_expected_gpus: yes", ": expected a whole number"),
        ("nvidia_expected_gpus: 2.5", ": expected a whole number"),
        ("nvidia_expected_gpus: 010", ": expected a whole number"),
        ("nvidia_install_for: 3090", ': expected a value such as 3x3090, got "3090".'),
        ("nvidia_licence: hunter2", ": expected text that matches ^ok."),
        ("nvidia_driver:", ": expected text, got nothing."),
        ('nvidia_driver: "a\\nExecStart=b"', ": expected one line"),
        ("nvidia_driver: '{{ branch }}'", ": can't render it for gpu1: 'branch' is undefined."),
        ("tuning_enabled: maybe", ": expected true or false"),
        ("tuning_share: nan", ": expected a number"),
        ("tuning_share: 2", ": more than the whole."),
        ("tuning_cores: atuo", ': expected a whole number or "auto", got "atuo". Did you mean "au'),
        ("tuning_gpus: al", ': expected a list or "all", got "al". Did you mean "all"?'),
        ('tuning_packages: [a, "b\\tc"]', "[1]: expected one line"),
        ('tuning_sysctls: {"a\\nb": 1}', ": expected one line"),
        ("tuning_peers: [{adress: a}]", '[0]: there is no "adress" here. Did you mean "address"?'),
        ("tuning_peers: [{port: 1}]", '[0]: "address" is missing.'),
    ],
)
def test_a_bad_value_names_its_place_and_what_was_expected(load, line, message):
    with pytest.raises(BadInput) as caught:
        load(f"---\n{line}\n")
    assert str(caught.value).startswith(f"group_vars/all.yml:2: {line.split(':')[0]}{message}")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("nvidia_expected_gpu", "nvidia_expected_gpus"),
        ("nvida_expected_gpus", "nvidia_expected_gpus"),
        ("nvidia_gpus_expected", "nvidia_expected_gpus"),
        ("NVIDIA_EXPECTEDGPUS", "nvidia_expected_gpus"),
        ("tuning_govenor", "tuning_governor"),
        ("tuning-ssh-port", "tuning_ssh_port"),
        ("ansible_hots", "ansible_host"),
    ],
)
def test_a_near_miss_is_an_error_unless_it_is_listed(load, typed, meant):
    with pytest.raises(BadInput, match=rf'^group_vars/all.yml:1: .* Did you mean "{meant}"\?'):
        load(f"{typed}: 1")
    assert load(f"{typed}: 1\nprovision_ignore_vars: {typed}") == load("")


def test_other_tools_variables_are_left_alone(load):
    names = """nvidia_driver_branch tuning_packages_extra tuning_ssh_host ansible_become
        ansible_ssh_pipelining ansible_ssh_args ansible_su_pass ansible_scp_extra_args
        ansible_become_exe ansible_hostname""".split()  # noqa: SIM905
    assert load("".join(f"{name}: '{{{{ x }}}}'\n" for name in names)) == load("")


def test_an_ignored_name_of_ours_is_set_only_by_the_command_line(load):
    variables = "nvidia_driver: [theirs]\nprovision_ignore_vars: [nvidia_driver]"
    assert load(variables)["nvidia"].driver == "auto"
    assert load(variables, "nvidia_driver=580")["nvidia"].driver == "580"


def test_an_unknown_override_is_an_error(load):
    assert load("", "ansible_user=bob", "ansible_become=true") == load("")
    with pytest.raises(BadInput, match=r'^-e: .* Did you mean "nvidia_driver"\?'):
        load("", "nvidia_driver_branch=580")


def test_settings_under_a_stray_vars_key_are_not_lost(load):
    with pytest.raises(BadInput, match=r"^group_vars/all.yml:1: only a group"):
        load("vars:\n  nvidia_expected_gpus: 3\n")
