"""Ubuntu 26.04's coreutils are uutils, but for cp, mv and rm. Here they replace Debian's."""

import pytest

from tests.support.nodes import lab, new_key, results

pytestmark = pytest.mark.heavy

UUTILS = "/usr/lib/cargo/bin/coreutils"
# In /usr/bin, since units name their programs by path.
SWITCH = f"""
mkdir /opt/gnu
for program in {UUTILS}/*; do
    name=${{program##*/}}
    case $name in cp | mv | rm) continue ;; esac
    dpkg --listfiles coreutils | grep -qxF "/usr/bin/$name" || continue
    cp "/usr/bin/$name" /opt/gnu
    rm "/usr/bin/$name"
    cp --symbolic-link "$program" /usr/bin
done
"""
FILES = """
umask 022; cd "$(mktemp -d)"; mkdir empty full; echo text > full/file; ln -s full link
for kernel in 6.8.0-9 6.8.0-100 6.11.0-1 6.12.9+deb13 6.12.100+deb13 5.15.0-160; do
    touch "vmlinuz-$kernel-generic"
done
"""
# Each form in which the agent, the payloads, the templates, the checks and the benchmarks call one.
CALLS = [
    "cat full/file missing /proc/sys/kernel/ostype",
    "cat -- full/file >> copy; echo more | cat >> copy; cat copy",
    "getent passwd root | cut -d: -f6",
    "env --chdir=full -- sh -c 'cat file; exit 3'",
    "env --chdir=full HOME=/x EMPTY= sh -c 'echo $HOME [$EMPTY]; cat file'",
    "env CUDA_VISIBLE_DEVICES= missing",
    "env grep SigIgn /proc/self/status",
    "head -c 5M /dev/zero | wc -c; head -c 5M full/file; head -c 5M missing",
    "id -u; id -un; id --user -- lab; id --user -- 1000; id --user -- missing",
    "ls -v vmlinuz-*",
    "ls . | sed -n 's/^vmlinuz-//p' | sort -rV",
    "ls empty; ls full/file; ls missing",
    "umask 077; mkdir -p a/b && mkdir -p a/b && stat -c %a a a/b",
    "mkdir -p -m 700 a/b && mkdir -m 700 c && stat -c %a a a/b c; mkdir -m 700 c",
    'stat -c %a "$(mktemp -d)"',
    "nice -n 5 nice; nice -n 0 sh -c 'exit 3'",
    'readlink link; readlink -f link | sed "s,$PWD,,"',
    '{ realpath link/new; realpath -e link/file; realpath -m link/a/../b/c; } | sed "s,$PWD,,"',
    "realpath -e link/missing",
    'readlink --canonicalize-existing link | sed "s,$PWD,,"; readlink --canonicalize-existing no',
    "realpath -- link/file | tail -c 10; stat --format=%F -- link full full/file",
    "rmdir --ignore-fail-on-non-empty full empty && ls -d full empty",
    "seq 3; sleep 0.1",
    "stat --format='%U:%G %a' full/file; stat -c %a /tmp",
    "sync && sync full/file && sync --file-system full",
    "seq 300 | tail -n 200 | head -1",
    "echo text | tee copy; cat copy",
    "echo text | timeout --kill-after=5 60 sh -c 'cat; exit 3'",
    # Debian's uutils 0.0.30 exits 125 when the time is up. 26.04's 0.8.0 exits 124, as GNU's does.
    "timeout -k 10 1 sleep 30 || echo stopped",
    "timeout -k 1 1 sh -c 'trap \"\" TERM; exec sleep 30' || echo stopped",
    "timeout --signal=KILL 1 sleep 30 || echo stopped",
    "touch new && truncate --size=2 full/file && truncate --size=0 made && cat new full/file made",
    "uname -n; uname -s; uname -m",
]


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with lab(tmp_path_factory.mktemp("uutils")) as (fresh,):
        fresh.install("rust-coreutils")
        fresh.sh(SWITCH)
        assert "GNU" not in fresh.sh("/usr/bin/sort --version")
        assert "GNU" in fresh.sh("/opt/gnu/sort --version")
        yield fresh


@pytest.mark.parametrize("call", CALLS)
def test_a_call_gives_the_same_output_and_status_as_gnus(node, call):
    rust, gnu = (
        node.attempt(f"{FILES}\nset +e; export LC_ALL=C.UTF-8 PATH={path}; {call}")
        for path in ("/usr/bin", "/opt/gnu:/usr/bin")
    )
    assert (rust.stdout, rust.returncode) == (gnu.stdout, gnu.returncode), rust.stderr


def test_a_whole_apply_verifies_and_a_second_changes_nothing(node, tmp_path):
    key, public = new_key(tmp_path)
    site = {"base_users": [{"name": "ops", "keys": [public], "sudo": "passwordless"}]}
    node.run("apply", "--yes", **site).expect(0)
    assert node.admits("ops", key)
    checks = results(node.run("verify", "--json", **site).expect(0))
    assert {"base", "hardening", "burnin"} <= {name.partition(":")[0] for name in checks}
    node.run("burnin report", "--out", tmp_path).expect(0)
    before = node.snapshot()
    node.run("apply", "--yes", **site).expect(0)
    assert node.touched_since(before) == set()
