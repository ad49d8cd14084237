"""A reboot against real logind and dpkg's lock, neither of which lets it happen."""

import pytest

from provision.ssh.bootstrap import _bundle

pytestmark = pytest.mark.system

AGENT = """
import sys, time
sys.path.insert(0, "/root/source")
from provision.agent import boot, process, reboot_blockers
process.listen(print)
reboot_blockers._INHIBITOR_SECONDS = 0
"""
HOLD_THE_LOCK = """
import fcntl, os
lock = open("/var/lib/dpkg/lock-frontend", "ab")
fcntl.lockf(lock, fcntl.LOCK_EX)
if os.fork():
    time.sleep(1)
    os._exit(0)
"""


@pytest.fixture(scope="module")
def agent(shared_node):

    unpack = (
        "import json, pathlib, sys, zlib\n"
        "for name, text in json.loads(zlib.decompress(sys.stdin.buffer.read())).items():\n"
        "    path = pathlib.Path('/root/source', name)\n"
        "    path.parent.mkdir(parents=True, exist_ok=True)\n"
        "    path.write_text(text)\n"
    )
    shared_node.put("/root/unpack.py", unpack)
    shared_node.sh("python3 /root/unpack.py", _bundle())
    return lambda code: shared_node.attempt(
        "python3 - 2>&1", (AGENT + code).encode()
    ).stdout.decode()


def test_it_waits_for_apt(agent):
    said = agent(f"{HOLD_THE_LOCK}\nreboot_blockers.wait(); print('free')")
    assert said.splitlines() == [
        "the reboot waits for apt or dpkg, which is installing packages",
        "free",
    ]


def test_an_inhibitor_is_named_and_a_refused_reboot_is_noticed(agent, shared_node):
    inhibit = "systemd-inhibit --what=shutdown --who=backup --why=copying"
    shared_node.sh(
        f"systemd-run -q {inhibit} sleep 600; "
        "until systemd-inhibit | grep -q backup; do sleep 0.2; done"
    )
    assert "it is blocked by backup (process" in agent("boot.reboot(None, 0)")

    # As if it had come just after the wait.
    said = agent(
        "reboot_blockers.wait = lambda: None\n"
        "boot.reboot(None, 0)\n"
        "for _ in range(300):\n"
        "    if boot.refusal(): break\n"
        "    time.sleep(0.2)\n"
        "print(boot.refusal())"
    )
    assert "inhibit" in said or "denied" in said, said
