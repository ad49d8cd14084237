import os
import signal

import pytest
from hypothesis import settings

from provision.engine import roles
from provision.lab import releases
from tests.support.nodes import lab

# Tests import the built-in roles' files as provision_roles.NAME, as a run does.
roles.namespace_of(roles.FOLDER)

# The tests are written for its packages, whatever the controller runs.
NODE_OS = "debian-13"
# If one of these started late, the other workers would sit idle until it ended.
LONGEST = (
    *("test_interruptions.py", "test_lockout.py", "test_bring_up.py"),
    *("test_real_reboot.py", "test_real_kernel_trial.py"),
    *("test_real_vllm.py", "test_real_stack.py"),
)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# A shell's background job ignores Ctrl-C, and would hand that down to the commands under test.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def default_node_os():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(releases, "default_name", lambda: NODE_OS)
        yield


@pytest.fixture
def node(tmp_path):
    """A fresh container of this test's own."""
    with lab(tmp_path) as (fresh,):
        yield fresh


@pytest.fixture(scope="module")
def shared_node(tmp_path_factory):
    """One container for a module, whose tests leave it fit for the others."""
    with lab(tmp_path_factory.mktemp("node")) as (fresh,):
        yield fresh


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    # `make test-unit` runs the same tests on every machine.
    for item in items:
        if item.get_closest_marker("skipif"):
            item.add_marker("slow")
    # The files with lab nodes take minutes, so they start first and the others fill the gaps.
    on_nodes = {item.path for item in items if item.get_closest_marker("system")}
    items.sort(key=lambda item: (item.path.name not in LONGEST, item.path not in on_nodes))


def pytest_runtest_setup(item):
    needs_root = any(item.get_closest_marker(name) for name in ("system", "vm", "heavy"))
    if needs_root and os.geteuid() != 0:
        reason = "lab nodes need root"
        if os.environ.get("CI") == "true":
            pytest.fail(reason, pytrace=False)
        pytest.skip(reason)
