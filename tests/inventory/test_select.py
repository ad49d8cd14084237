import pytest

from provision.errors import BadInput
from provision.inventory.select import select_hosts
from provision.inventory.target import target_of

FLEET = "all:\n  vars: {a: 1}\ngpu:\n  hosts:\n    gpu[1:3]:\nspare:\n"


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        ("gpuu1", 'Did you mean "gpu1"?'),
        ("all:!gup2", 'Did you mean "gpu2"?'),
        ("gpu:&spar", 'Did you mean "spare"?'),
        ("web*", 'matches "web*"'),
        ("192.0.2.9", "user@address"),
        ("gpu[3]", "has 3"),
        ("spare", "no hosts"),
        ("gpu:!gpu", "no hosts"),
        ("~(", "regular expression"),
        ("", "empty"),
        ("bob@-oProxyCommand=x", "Expected user@address"),
        ("bob:hunter2@box", "Expected user@address"),
        ("bob@box,!gpu1", "narrow down"),
    ],
)
def test_a_bad_pattern(site, pattern, words):
    with pytest.raises(BadInput) as caught:
        select_hosts(pattern, site(FLEET))
    assert words in str(caught.value)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("login", "expected"),
    [
        ("bob@192.0.2.1", ("bob", "192.0.2.1", None)),
        ("bob@gpu1:2222", ("bob", "gpu1", 2222)),
        ("bob@2001:db8::22", ("bob", "2001:db8::22", None)),
        ("bob@[2001:db8::1]", ("bob", "2001:db8::1", None)),
        ("bob@[2001:db8::1]:22", ("bob", "2001:db8::1", 22)),
        ("bob@corp@my_alias", ("bob@corp", "my_alias", None)),
        ("bob@localhost", ("bob", "localhost", None)),
    ],
)
def test_a_login_takes_nothing_from_the_inventory(site, login, expected):
    (host,) = select_hosts(login, site(FLEET))
    target = target_of(host)
    assert (target.user, target.address, target.port) == expected
    assert not (target.local or host.in_inventory or "a" in host.variables)


def test_a_limit_intersects(site):
    path = site(FLEET, {"retry": "\ufeffgpu3\r\n\r\ngpu1 \r\n", "empty": "\n"})
    assert [host.name for host in select_hosts("gpu", path, limit="@retry")] == ["gpu1", "gpu3"]
    assert [host.name for host in select_hosts("gpu[1:]", path, limit="!gpu3")] == ["gpu2"]


@pytest.mark.parametrize(
    ("pattern", "limit", "words"),
    [
        ("gpu", "!gup2", 'Did you mean "gpu2"?'),
        ("gpu1", "gpu2", "no hosts"),
        ("gpu", "", "empty"),
        ("gpu", "@empty", "no hosts in this file"),
        ("gpu", "@missing", "can't read it"),
        ("bob@box", "gpu1", "narrow down"),
    ],
)
def test_a_bad_limit_never_means_every_host(site, pattern, limit, words):
    with pytest.raises(BadInput) as caught:
        select_hosts(pattern, site(FLEET, {"empty": "\n"}), limit=limit)
    assert words in str(caught.value)


def test_overrides_from_a_file(site):
    (host,) = select_hosts("gpu1", site(FLEET, {"more.yml": "a: 2\n"}), ["@more.yml"])
    assert host.variables["a"].value == 2


def test_localhost_is_this_machine_only_when_named(site):
    assert target_of(select_hosts("localhost", None)[0]).local
    site(FLEET, {"host_vars/localhost.yml": "b: 2\n"})
    assert [host.name for host in select_hosts("all", None)] == ["gpu1", "gpu2", "gpu3"]
    (host,) = select_hosts("localhost", None)
    assert target_of(host).local and not host.in_inventory
    assert {"a", "b"} <= host.variables.keys()


@pytest.mark.parametrize("override", ["hunter2", "ansible_password=[hunter2", "a=*hunter2"])
def test_a_bad_override_is_not_echoed(override):
    with pytest.raises(BadInput, match=r"^-e: ") as caught:
        select_hosts("bob@box", None, [override])
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("pattern", "limit", "expected"),
    [
        ("all", None, ["gpu1", "gpu2"]),
        ("!gpu2", None, ["gpu1"]),
        ("*", "!gpu2", ["gpu1"]),
        ("all,localhost", None, ["localhost", "gpu1", "gpu2"]),
        ("deployment", None, ["localhost"]),
        ("all", "localhost", ["localhost"]),
    ],
)
def test_all_leaves_out_a_listed_localhost(site, pattern, limit, expected):
    site(None, {"hosts.ini": "[deployment]\nlocalhost ansible_connection=local\n[gpu]\ngpu[1:2]"})
    assert [host.name for host in select_hosts(pattern, None, limit=limit)] == expected
