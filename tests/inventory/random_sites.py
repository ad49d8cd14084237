"""Seeded inventories, in INI, YAML or a folder of both, with patterns to try on them."""

import random
import shlex

import yaml

GROUPS = [f"{word}{number}" for word in ("gpu", "rack-", "dc_") for number in range(4)]
HOSTS = [
    *(f"h{number}" for number in range(12)),
    *(
        "h[1:4]",
        "h[08:12]",
        "h[:6:3]",
        "n[a:c]-[1:2]",
        "h[3:3]:2222",
        "h[5:7]:22",
        "db.example.com",
    ),
    *("192.0.2.[1:3]", "192.0.2.2:2200", "2001:db8::1", "[2001:db8::2]:22", "under_score", "é1"),
]
INI_VALUES = [
    *("1", "-3", "0644", "0x1f", "1_000", "12.10", "550.10", "1e3", ".5", "1.2.3", "192.0.2.1"),
    *("true", "True", "False", "None", "Nonesuch", "yes", "", "word", "two words", "a=b", "a#b"),
    *("'quoted'", '"1"', "'a' 'b'", "it's", "[1, 'a', 2.50]", "[a, b]", "1,2", "(1,)", "{1}"),
    *("{'k': [True, None]}", "{}", "{{ x }}", "{{x}}/y", "2-5", "1+2j", "b'x'", "r'\\d'", "..."),
    *("1 # note", "a # note", "a ; b", "/usr/bin/env python", "C:\\dir", "café", "set()", "+7"),
]
YAML_VALUES = [1, 2.5, "12.10", True, None, "no", "a b", [1, {"k": "v"}], {"k": 1}, "{{ x }}"]


def make(seed):
    """The inventory's path, its files, and pairs of pattern and limit."""
    choose = random.Random(seed)
    names = choose.choice(
        [["hosts"], ["hosts.ini"], ["hosts.yml"], ["10.ini", "20/in.yaml", "30", "9.yml", "x.bak"]]
    )
    files = {}
    for name in names:
        as_yaml = name.endswith(("yml", "yaml")) or ("." not in name and choose.random() < 0.3)
        files[name] = (_yaml if as_yaml else _ini)(choose)
    for folder, owners in (("group_vars", ["all", "ungrouped", *GROUPS]), ("host_vars", HOSTS[:8])):
        for owner in choose.sample(owners, 4):
            for suffix in choose.choice([[""], [".yml", ".yaml"], ["/b.yml", "/a/c", "/d.txt"]]):
                files[f"{folder}/{owner}{suffix}"] = yaml.safe_dump(_variables(choose, YAML_VALUES))
    patterns = [[_pattern(choose), choose.choice([None, _pattern(choose)])] for _ in range(15)]
    folder = f"site{seed}"
    path = f"{folder}/{names[0]}" if len(names) == 1 else folder
    return path, {f"{folder}/{name}": text for name, text in files.items()}, patterns


def _variables(choose, values):
    return {f"v{choose.randrange(8)}": choose.choice(values) for _ in range(choose.randrange(4))}


def _group_variables(choose, values):
    priority = {"ansible_group_priority": choose.randrange(3)} if choose.random() < 0.3 else {}
    return _variables(choose, values) | priority


def _children(choose, group):
    later = GROUPS[GROUPS.index(group) + 1 :] if group in GROUPS else GROUPS
    return choose.sample(later, min(len(later), choose.choice([0, 0, 1, 2])))


def _yaml(choose):
    def group(name):
        sections = {
            "hosts": {h: _variables(choose, YAML_VALUES) or None for h in choose.sample(HOSTS, 2)},
            "vars": _group_variables(choose, YAML_VALUES),
            "children": {child: group(child) for child in _children(choose, name)},
        }
        return dict(choose.sample(list(sections.items()), choose.randint(1, 3)))

    tree = {name: group(name) for name in choose.sample(["all", *GROUPS], 7)}
    return yaml.safe_dump(tree, sort_keys=False, default_flow_style=choose.choice([None, False]))


def _ini(choose):
    def hosts():
        for host in choose.sample(HOSTS, choose.randrange(4)):
            pairs = (f"{k}={shlex.quote(v)}" for k, v in _variables(choose, INI_VALUES).items())
            yield choose.choice(" \t").join([host, *pairs]) + choose.choice(["", " # é", "#x"])

    sections = []
    for name in ["all", *GROUPS]:
        children = _children(choose, name)
        equals = choose.choice(["=", " = "])
        pairs = [f"{k}{equals}{v}" for k, v in _group_variables(choose, INI_VALUES).items()]
        sections += [[f"[{name}:children] # kids", *children]] * bool(children)
        sections += [[f"[{name}:vars]", *pairs]] * bool(pairs)
        if not children or choose.random() < 0.5:
            sections.append([f"[{name}{choose.choice(['', ':hosts'])}]", *hosts()])
    choose.shuffle(sections)
    lines = ["; a site", *hosts(), *(line for section in sections for line in section)]
    ends = ["\n", "\n\n", " \n", "\r\n", "\n# note\n"]
    return "".join(choose.choice(["", "", "  "]) + line + choose.choice(ends) for line in lines)


def _pattern(choose):
    terms = [*GROUPS, "all", "ungrouped", "h1", "h3", "h*", "h?", "gpu*", "*.example.com", "*"]
    terms += ["~h[0-5]$", "~(rack|dc)", "192.0.2.*", "h1*[0]", "192.*[1:]", "n*[-1]", "h0*[0:1]"]
    chosen = [choose.choice(["", "", "&", "!"]) + term for term in choose.sample(terms, 3)]
    return choose.choice([",", ":", ", "]).join(chosen[: choose.randint(1, 3)])
