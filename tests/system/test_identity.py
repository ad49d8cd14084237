"""A run changes only the node that it names, and a burn-in is only its own machine's."""

import pytest

from tests.support.nodes import lab, provision, results, wait_until
from tests.support.sites import write

pytestmark = pytest.mark.system

TUNING = ("--yes", "--role", "tuning")
BURN_IN = ("--role", "burnin")
RUNS = "/var/lib/provision/burnin"


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    with lab(tmp_path_factory.mktemp("pair"), 2) as nodes:
        yield nodes


def test_a_swapped_address_stops_the_run_before_any_change(pair):
    one, two = pair
    write(one.lab, {"roles/clean/tasks/main.yml": "- file: {path: /srv/data, state: absent}"})
    two.run("apply", *TUNING).expect(0)
    two.put("/srv/data/x", "precious")
    before = two.snapshot()

    swapped = {"ansible_host": two.address, "provision_roles": ["clean"]}
    refused = one.run("apply", "--yes", "--role", "clean", **swapped).expect(2).err
    assert 'was provisioned as "node2", not as "node1"' in refused
    assert "--allow other-node" in refused
    assert "--allow other-node" in one.run("burnin stop", **swapped).expect(2).err
    checks = results(one.run("verify", "--json", "--role", "tuning", **swapped).expect(3))
    assert checks["identity: it is the node named"]["result"] == "not proven"
    assert two.snapshot() == before
    assert two.sh("cat /srv/data/x") == "precious"


@pytest.mark.heavy
def test_a_rename_and_a_clone_need_consent_once(pair):
    one, two = pair
    two.run("apply", *TUNING).expect(0)
    renamed = {"ansible_host": two.address}
    one.run("apply", *TUNING, "--allow", "other-node", **renamed).expect(0)
    one.run("apply", *TUNING, **renamed).expect(0)
    two.run("apply", *TUNING, "--allow", "other-node").expect(0)

    ledger = two.attempt("tar -C /var/lib -cf - provision").stdout
    one.sh("tar -C /var/lib -xf -", ledger)
    cloned = two.run("apply", *TUNING, ansible_host=one.address).expect(2)
    assert "has another machine ID" in cloned.err
    one.run("apply", *TUNING, "--allow", "other-node").expect(0)


def test_two_hosts_with_one_address_are_not_applied_together(pair):
    one, _ = pair
    before = one.snapshot()
    both = ("all", "-i", one.inventory, "--role", "tuning", f"-eansible_host={one.address}")
    for command in (("apply", "--yes"), ("plan",)):
        ran = provision(*command, *both, home=one.home).expect(2)
        assert f"node1 and node2 are both {one.address} port 22" in ran.err
    assert one.snapshot() == before


@pytest.mark.heavy
def test_a_copied_burn_in_does_not_count_and_a_node_at_work_gets_none_unasked(pair):
    one, two = pair
    assert "PASS" in two.run("apply", "--yes", *BURN_IN, burnin_duration="5s").expect(0).out
    one.sh(f"mkdir -p {RUNS}; tar -C {RUNS} -xf -", two.attempt(f"tar -C {RUNS} -cf - .").stdout)

    def planned():
        return (
            one.run("plan", "--json", *BURN_IN).expect(0).json["node1"]["plan"]["burn_in_seconds"]
        )

    assert planned()
    one.put("/etc/systemd/system/trader.service", "[Service]\nExecStart=/bin/sleep infinity\n")
    one.sh("systemctl daemon-reload; systemctl start trader")
    said = one.run("apply", "--yes", *BURN_IN).expect(3).out
    assert "not started: the node is in use (trader.service)" in said
    assert "PASS" not in said
    assert "none has run" in one.run("burnin status").expect(3).out
    one.sh("systemctl stop trader")

    for job in ("sleep 600", "python3 -m http.server --bind 127.0.0.1 8888"):
        process = one.sh(f"setsid runuser -u lab -- {job} </dev/null >/dev/null 2>&1 & echo $!")
        assert planned() is None
        one.sh(f"kill -- -{process}")
        # runuser stays for two seconds after the signal.
        wait_until(planned, 30, "the job's end")
    assert "PASS" in one.run("apply", "--yes", *BURN_IN, burnin_duration="5s").expect(0).out
