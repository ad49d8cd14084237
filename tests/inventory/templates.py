"""Templates that must give what Ansible gives."""

# ruff: noqa: E501

VARIABLES = """\
n: 3
word: Hello-World
nothing: null
items: [b, a, [c, null], a]
users: [{name: ann, admin: true}, {name: bob, admin: false, shell: zsh}]
config: {port: 22, next: "{{ config.port + 1 }}", fact: "{{ ansible_facts.x }}", tags: [x]}
base: {a: {b: 1, l: [1, 2]}, c: 2}
chained: "{{ n * 2 }}"
own: "{{ ip }}"
broken: "{{ missing.deep }}"
invalid: "{{ 1 + }}"
circle: "{{ circle }}"
raw: !unsafe "{{ n }}"
"""

_EXPRESSIONS = r"""
n | n + 1 | [1, n] | '3' | '[1]' | n / 2 | n > 2 | nothing | chained | raw | raw ~ '!' | 2 ** n
config.next | config['tags'][0] | config | config.keys() | base.get('c') | base.a | 'x' ~ base
missing | missing.a.b|default(1) | broken|d('x') | broken is defined | missing|lower|default('x')
invalid | invalid|default(1) | circle | circle|default(1) | n if n else invalid | [missing]
''|default('x', true) | missing|mandatory | n|mandatory | n|nosuch | n is nosuch | 1 / 0
inventory_hostname | inventory_hostname_short | group_names | groups.gpu | groups['all']|length
groups | hostvars.b.own | hostvars['b'].inventory_hostname | hostvars.c.ip|default(0)
hostvars[groups.gpu[0]].ansible_host|default(groups.gpu[0]) | 'ip' in hostvars.b | hostvars|list
groups.gpu|map('extract', hostvars, 'ip')|join(',') | groups.gpu.index(inventory_hostname)
groups.gpu|map('extract', hostvars, ['base', 'c']) | inventory_dir | inventory_file|basename
lookup('env', 'HOME') | lookup('env', 'NOT_SET_HERE')|default('x', true) | lookup('vars', 'n')
lookup('vars', 'no', default=1) | query('ansible.builtin.env', 'HOME') | lookup('file', 'hosts.yml')
lookup('file', 'absent') | {'a': omit, 'b': 1} | range(n)|list | dict(a=1) | '%02d'|format(n)
'yes'|bool | 'off'|bool | 1|bool | (n > 2)|ternary('a', 'b') | nothing|ternary(1, 2, 3)
true|ternary(1, missing) | word|split('-') | word.split('-')[1] | 'a b'|quote | word[-1]|int + 1
word|regex_replace('^(\w+)-.*', '\1') | word|regex_replace('l', 'L', count=1) | 'a\nb'
word|regex_replace('hello', 'x', ignorecase=true) | word|regex_search('W.r') | word|regex_escape
word|regex_search('(H).*(W)', '\2', '\1') | word|regex_search('z') | word|regex_findall('o.')
word|b64encode|b64decode | word|b64encode | word|hash('sha256') | word|md5 | word|checksum
word|to_uuid | 'https://a:1/p?q'|urlsplit('hostname') | 'https://a:1/p?q'|urlsplit | 'a%20b'|urldecode
base|to_json | base|to_nice_json | base|to_yaml | base|to_nice_yaml | '{"a": 1}'|from_json
'a: [1]'|from_yaml | '/a/b.c'|dirname | 'b.c'|splitext | ['/a', 'b']|path_join | '~/x'|expanduser
base|combine({'a': {'z': 1}}) | base|combine({'a': {'l': [2, 3]}}, recursive=true, list_merge='append_rp')
[base, {'c': 3}]|combine | base|dict2items | base|dict2items|items2dict | base|dictsort | base is mapping
items|flatten | items|flatten(1, skip_nulls=false) | items|flatten|unique | items|flatten|sort|first
[1, 2]|union([2, 3]) | [1, 2]|intersect([2]) | [1, 2]|difference([2]) | [1, 2]|symmetric_difference([2, 3])
[1, 2]|zip('ab') | [1]|product([2, 3]) | [1, 2]|max | 2|pow(3) | 8|log(2) | 9|root | '1.5G'|human_to_bytes
60|random(seed=inventory_hostname) | users|selectattr('admin')|map(attribute='name') | users|length
users|selectattr('shell', 'defined')|list | users|map(attribute='shell', default='sh') | users|groupby('admin')
users|map(attribute='shell') | users|rejectattr('name', 'match', 'a')|first | word|ansible.builtin.basename
word is match('World') | word is search('world', ignorecase=true) | word is regex('^H') | 'no' is truthy(convert_bool=true)
'12.10' is version('12.9', '>') | '1.0' is version('1.0', operator='ne') | [0, 1] is any | [0, 1] is all
[1] is subset([1, 2]) | [1] is superset([1, 2]) | items is contains('a') | missing is string | '/a' is abs
word.__class__ | word.upper
"""

TEMPLATES = [
    *(f"{{{{ {one} }}}}" for line in _EXPRESSIONS.split("\n") if line for one in line.split(" | ")),
    *("{{ n }}{{ n }}", " {{ n }}", "{{ n }}\n", "a{{ nothing }}b", "x {{ items }}", "{# c #}x"),
    *("a{{ missing }}", "a{{ 'b' if false }}", "{% raw %}{{ n }}{% endraw %}", "a{{ true }}"),
    *("{% if false %}x{% endif %}", "{# c #}", "{{ 'b' if false }}", "{{ nothing }}{{ n }}"),
    "{% if n > 2 %}\nmany\n{% else %}\n{{ invalid }}\n{% endif %}\n",
    "{% if n %}{{ [n] }}{% endif %}",
    "{% for h in groups.gpu %}{{ hostvars[h].ip }}{{ ',' if not loop.last }}{% endfor %}",
    "{% set m = n + 1 %}{% for i in range(2) %}{% set j = i %}{{ lookup('vars', 'n') + m + j }}{% endfor %}",
    "{% set ns = namespace(t=0) %}{% for u in users %}{% set ns.t = ns.t + 1 %}{% endfor %}{{ ns.t }}",
    "{% set l = [] %}{% for u in users %}{% set _ = l.append(u.name) %}{% endfor %}{{ l }}",
    "{% set l = [] %}{% for u in users %}{{ l.append(u.name) }}{% endfor %}{{ l }}",
    "{% macro m(x) %}<{{ x }}{{ n }}>{% endmacro %}{{ m(1) }}",
    "{% set s %}{{ n }}{% endset %}{{ s ~ 'x' }}",
]
