import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from provision.errors import BadInput
from provision.inventory.edit import Editor, inventory_path
from provision.inventory.select import select_hosts
from provision.inventory.target import target_of

NEW = {"ansible_host": "192.0.2.9"}
SITE = """\
# Our rack, café side
all:
    children:
        gpu:
            hosts:
                'gpu1':   # the first
                    ansible_host: "192.0.2.1"
                    note: |
                        # not a comment
                    # ansible_port: 2222

            # Shared
            vars: {ansible_user: bob}
"""
ADDED = "                new:\n                    ansible_host: 192.0.2.9\n"
BLOCK = "gpu:\n  hosts:\n    new:\n      ansible_host: 192.0.2.9\n"
FLOW = "new: {ansible_host: 192.0.2.9}"


def new_node(path, *node):
    return Editor(path).preview(*node)


def add_node(path, *node):
    return Editor(path).add(*node)


def remove_node(path, name):
    return Editor(path).remove(name)


@pytest.mark.parametrize(("bom", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_only_the_nodes_lines_come_and_go(site, bom, newline):
    def saved(text):
        return (bom + text.replace("\n", newline)).encode()

    path = site(saved(SITE))
    assert new_node(path, "new", NEW, ["gpu"])
    assert path.read_bytes() == saved(SITE)
    assert add_node(path, "new", NEW, ["gpu"])
    assert not new_node(path, "new", NEW, ["gpu"])
    assert not add_node(path, "new", NEW | {"ansible_port": 22, "ansible_user": "bob"}, [])
    assert path.read_bytes() == saved(SITE.replace("2222\n", "2222\n" + ADDED))
    remove_node(path, "new")
    assert path.read_bytes() == saved(SITE)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (None, BLOCK),
        ("", BLOCK),
        ("{}\n", "\n" + BLOCK),
        ("---\n# empty", "---\n# empty\n" + BLOCK),
        ("gpu:", BLOCK),
        ("gpu:\n  hosts:\n", BLOCK),
        ("gpu:\n  hosts: null\n", BLOCK),
        ("gpu:\n  hosts: {}  # none\n", BLOCK.replace("hosts:", "hosts:  # none")),
        ("gpu:\n  hosts: old\n", BLOCK.replace("    new", "    old:\n    new")),
        ("web:\n  hosts:\n    old:", "web:\n  hosts:\n    old:\n" + BLOCK),
        ("all:\n  children:\n    gpu:\ngpu:\n  hosts:\n", "all:\n  children:\n    gpu:\n" + BLOCK),
        ("gpu:\n  hosts: {é: {}}\n", f"gpu:\n  hosts: {{é: {{}}, {FLOW}}}\n"),
        ("gpu: {hosts: {old}}", f"gpu: {{hosts: {{old, {FLOW}}}}}"),
        ("gpu: {hosts: }", f"gpu: {{hosts: {{{FLOW}}}}}"),
        ("gpu: {hosts: {}}", f"gpu: {{hosts: {{{FLOW}}}}}"),
        (
            "all:\n  children:\n  vars: {}\n",
            "all:\n  children:\n    gpu:\n      hosts:\n        new:\n"
            "          ansible_host: 192.0.2.9\n  vars: {}\n",
        ),
    ],
)
def test_every_shape_of_file(site, before, after):
    path = site(before)
    assert add_node(path, "new", NEW, ["gpu"])
    assert path.read_text() == after
    remove_node(path, "new")
    assert "new" not in path.read_text()


@pytest.mark.parametrize(
    ("before", "after"),
    [("old", "{}"), ("{old: {a: 1}, b}", "{b}"), ("{a, old:22: , b}", "{a, b}")],
)
def test_removal_from_flow_style(site, before, after):
    path = site(f"gpu: {{hosts: {before}}}")
    remove_node(path, "old")
    assert path.read_text() == f"gpu: {{hosts: {after}}}"


def test_json_stays_json():
    path = Path("hosts.json")
    add_node(path, "a", {}, [])
    add_node(path, "b", NEW, ["gpu"])
    remove_node(path, "a")
    assert json.loads(path.read_text()) == {"all": {"hosts": {}}, "gpu": {"hosts": {"b": NEW}}}


def test_values_that_yaml_would_misread_are_quoted(site):
    variables = {"ansible_host": "::1", "ansible_user": "no", "v": "12.10", "n": 3}
    add_node(site(), "101", variables, ["on"])
    (host,) = select_hosts("on", None)
    assert (host.name, {k: v.value for k, v in host.variables.items()}) == ("101", variables)


def test_a_node_joins_more_groups_and_leaves_them_all(site):
    path = site(SITE)
    assert add_node(path, "new", NEW, ["gpu", "rack"])
    assert add_node(path, "new", NEW, ["rack", "fast"])
    assert select_hosts("new", path)[0].groups == ("fast", "gpu", "rack")
    assert path.read_text().count("192.0.2.9") == 1
    remove_node(path, "new")
    assert [host.name for host in select_hosts("all", path)] == ["gpu1"]


@pytest.mark.parametrize(
    ("name", "variables", "groups", "message"),
    [
        ("gpu1", NEW, [], "hosts.yml:7: .* another ansible_host"),
        ("new", {"ansible_host": "192.0.2.1"}, [], 'hosts.yml:6: "gpu1" already has'),
        ("gpu", NEW, [], "name of a group"),
        ("a b", NEW, [], "node's name"),
        ("new", NEW, ["a:b"], "can't name a group"),
        ("new", NEW, ["gpu1"], "is a host"),
        ("new", {"ansible_host": "bob@box"}, [], "ansible_user"),
        ("new", NEW | {"ansible_port": 0}, [], "at least 1"),
    ],
)
def test_a_clash_or_a_bad_name_changes_nothing(site, name, variables, groups, message):
    path = site(SITE)
    for attempt in (new_node, add_node):
        with pytest.raises(BadInput, match=message):
            attempt(path, name, variables, groups)
    assert path.read_text() == SITE


def test_another_port_is_another_node(site):
    path = site(SITE, {"group_vars/behind_nat.yml": "ansible_port: 2201\n"})
    assert add_node(path, "new", {"ansible_host": "192.0.2.1"}, ["behind_nat"])


@pytest.mark.parametrize("group", ["a", "b"])
def test_a_shared_list_of_hosts_is_not_edited(site, group):
    text = "a:\n  hosts: &both\n    old:\nb:\n  hosts: *both\n"
    with pytest.raises(BadInput, match="by hand"):
        add_node(site(text), "new", NEW, [group])
    assert Path("hosts.yml").read_text() == text


@pytest.mark.parametrize(
    ("name", "message"),
    [("gpu2", "hosts.yml:3: .* range"), ("bsae", 'Did you mean "base"'), ("base", "by hand")],
)
def test_what_cannot_be_removed(site, name, message):
    text = "all:\n  hosts:\n    gpu[1:3]:\n    base: &base {a: 1}\n    copy: *base\n"
    with pytest.raises(BadInput, match=message):
        remove_node(site(text), name)
    assert Path("hosts.yml").read_text() == text


def test_a_symlink_and_its_mode_are_kept(site):
    site(files={"real/hosts.yml": SITE})
    real, link = Path("real/hosts.yml"), Path("hosts.yml")
    real.chmod(0o640)
    link.symlink_to(real)
    add_node(link, "new", NEW, ["gpu"])
    assert link.is_symlink() and ADDED in real.read_text()
    assert real.stat().st_mode & 0o777 == 0o640
    assert list(real.parent.iterdir()) == [real]


@pytest.mark.parametrize("file", ["hosts.yml", "hosts.ini"])
def test_parallel_adds_lose_nothing(file):
    names = {f"gpu{number}" for number in range(16)}
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda name: add_node(Path(file), name, {}, ["gpu"]), names))
    assert {host.name for host in select_hosts("gpu", None)} == names


def test_in_a_folder_the_node_joins_its_groups_file(site):
    assert inventory_path(None) == Path("hosts.yml")
    files = {"site/a.yml": SITE, "site/b/web": "[web]\nweb1\n", "site/c": "[old]\ngpu1\n"}
    site(files=files)
    folder = Path("site")
    with pytest.raises(BadInput, match=r'a.yml:6: "gpu1" already has'):
        add_node(folder, "new", {"ansible_host": "192.0.2.1"}, ["web"])
    assert add_node(folder, "new", NEW, ["gpu"]) == folder / "a.yml"
    assert add_node(folder, "new", NEW, ["web"]) == folder / "b/web"
    assert remove_node(folder, "new") == ["gpu", "web"]
    assert {name: Path(name).read_text() for name in files} == files


def test_a_clash_is_found_through_templates_and_spellings(site):
    path = site("all: {hosts: {a: {ip: '2001:DB8:0::1'}}, vars: {ansible_ssh_host: '{{ ip }}'}}")
    assert not add_node(path, "a", {"ansible_host": "2001:db8::1"}, [])
    with pytest.raises(BadInput, match='"a" already has'):
        add_node(path, "b", {"ansible_host": "2001:db8::1"}, [])


def test_nothing_inherited_or_left_over_redirects_the_new_node(site):
    path = site("all: {vars: {ansible_ssh_user: bob}}", {"host_vars/old": "ansible_host: a"})
    add_node(path, "new", NEW | {"ansible_user": "eve"}, [])
    assert target_of(select_hosts("new", path)[0]).user == "eve"
    assert not add_node(path, "new", NEW | {"ansible_user": "eve"}, [])
    with pytest.raises(BadInput, match=r"host_vars/old:1: .* another ansible_host"):
        add_node(path, "old", {"ansible_host": "b"}, [])


LINE = "new ansible_host=192.0.2.9"


@pytest.mark.parametrize(("bom", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
@pytest.mark.parametrize(
    ("after", "groups"),
    [
        (f"# café\n[gpu]\n  old  # one\n  {LINE}\n\n# web\n[web]\nw\n", ["gpu"]),
        (f"[gpu]\nold\n{LINE}", ["gpu"]),
        (f"[gpu]\n{LINE}\n#old\n[gpu:vars]\nnew=1\n", ["gpu"]),
        (f"[gpu]\nold\n[a]\nnew\n[gpu]\n{LINE}\n", ["gpu", "a"]),
        (f"[all]\nold a=1\n{LINE}\n[gpu]\nold\nnew\n", ["gpu"]),
        (f"[all]\n{LINE}\n", []),
        (f"old\n{LINE}\n[gpu]\n", []),
        (f"# site\n\n{LINE}\n; cards\n[gpu]\n", []),
    ],
)
def test_ini_only_the_nodes_lines_come_and_go(after, groups, bom, newline):
    def saved(text):
        return (bom + text.replace("\n", newline)).encode()

    before = "\n".join(line for line in after.split("\n") if line.strip() not in (LINE, "new"))
    path = Path("hosts")
    path.write_bytes(saved(before))
    assert add_node(path, "new", NEW, groups)
    assert not add_node(path, "new", NEW, groups)
    assert path.read_bytes() == saved(after)
    remove_node(path, "new")
    assert path.read_bytes() == saved(before)


def test_ini_gets_a_new_section_and_quotes_what_would_be_misread(site):
    site(files={"hosts.ini": "[web]\nw\n"})
    variables = {"ansible_host": "::1", "ansible_user": "corp\\bob", "v": "12.10", "n": 3}
    add_node(Path("hosts.ini"), "101", variables, ["gpu"])
    assert Path("hosts.ini").read_text().startswith("[web]\nw\n\n[gpu]\n101 ")
    (host,) = select_hosts("gpu", None)
    assert {name: variable.value for name, variable in host.variables.items()} == variables


def test_ini_a_host_in_a_range_stays(site):
    site(files={"hosts.ini": "[gpu]\ngpu[1:3]\ngpu2 a=1\n"})
    with pytest.raises(BadInput, match=r"hosts.ini:2: .* range"):
        remove_node(Path("hosts.ini"), "gpu2")
    assert "gpu2 a=1" in Path("hosts.ini").read_text()


def test_removing_a_node_names_the_group_that_holds_all_its_peers(tmp_path):
    path = tmp_path / "hosts.ini"
    path.write_text("[left]\na\n[right]\nb\n[rack:children]\nleft\nright\n")
    assert remove_node(path, "a") == ["rack"]
