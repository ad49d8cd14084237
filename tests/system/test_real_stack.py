"""Debian's real driver, CUDA and NCCL, and real PyTorch and vLLM, with no card fitted."""

import pytest

from tests.support.mending import Damage, break_and_mend
from tests.support.nodes import lab, results

pytestmark = pytest.mark.heavy

SETTINGS = {
    "nvidia_install_for": "3x3090",
    "provision_skip_roles": ["tensorrt"],
    "pytorch_deepspeed": True,
}


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with lab(tmp_path_factory.mktemp("heavy"), os_name="debian-13") as (fresh,):
        ran = fresh.run("apply", "--yes", **SETTINGS).expect(3)
        assert "not started: the cards aren't fitted yet" in ran.out
        yield fresh


def test_the_module_is_built(node):
    assert "installed" in node.sh("dkms status nvidia-current")
    assert node.sh("find /lib/modules -name 'nvidia-current-uvm.ko*'")


def test_everything_passes_that_needs_no_card(node):
    checks = results(node.run("verify", "--json", **SETTINGS).expect(3))
    for name in (
        "nvidia: driver is installed",
        "cuda: toolkit compiles for the cards",
        "nccl: library loads",
        "pytorch: imports and computes",
        "pytorch: deepspeed launches",
        "vllm: its user can import it",
    ):
        assert checks[name]["result"] == "passed"
    assert checks["nvidia: every card runs a cuda kernel"]["result"] == "not proven"


def test_a_second_plan_is_empty(node):
    node.run("plan", "--check", **SETTINGS).expect(0)


def test_the_cuda_probe_assembles(node):
    extract = "import cuda_probe; print(cuda_probe.KERNEL)"
    node.sh(f"cd /opt/provision; python3 -B -c '{extract}' > /tmp/probe.ptx")
    for architecture in ("sm_61", "sm_86", "sm_90"):
        node.sh(f"ptxas -arch={architecture} /tmp/probe.ptx -o /tmp/probe.cubin")


_PROFILE = "/etc/profile.d/provision-cuda.sh"
_SITE = "/opt/provision/envs/{}/lib/*/site-packages"


@pytest.mark.parametrize(
    "damage",
    [
        Damage("nvidia", "rm /lib/modules/*/updates/dkms/nvidia-current.ko*", "kernel module"),
        Damage("cuda", f"echo > {_PROFILE}", "+export CUDA_HOME=/usr", (_PROFILE,)),
        Damage("nccl", "echo NCCL_DEBUG=TRACE > /etc/nccl.conf", "=TRACE", ("/etc/nccl.conf",)),
        Damage(
            "pytorch",
            f"rm -r {_SITE.format('pytorch')}/typing_extensions*",
            "incomplete -> complete",
            ("/opt/provision/",),
        ),
        Damage("vllm", f"rm -r {_SITE.format('vllm')}/vllm*", "vllm: 0.19.1", ("/opt/provision/",)),
    ],
    ids=str,
)
def test_a_broken_role_is_found_and_mended_alone(node, damage):
    # With no card fitted, detection stays not proven.
    break_and_mend(node, damage, well=3 if damage.role == "nvidia" else 0, **SETTINGS)


def test_deepspeed_compiles_its_optimiser_and_takes_a_step(node):
    node.sh("CUDA_VISIBLE_DEVICES= pytorch-python /opt/provision/deepspeed_probe.py")


def test_a_changed_pin_builds_beside_the_old_pytorch_and_then_stays(node):
    version = "-c 'import torch; print(torch.__version__)'"
    old = node.sh("readlink /opt/provision/envs/pytorch")
    node.run("apply", "--yes", "--role=pytorch", **SETTINGS, pytorch_version="2.9").expect(0)
    assert node.sh(f"pytorch-python {version}").startswith("2.9.1")
    assert node.sh(f"{old}/bin/python {version}").startswith("2.10.0")
    node.run("plan", "--check", "--role=pytorch", **SETTINGS).expect(0)

    node.run("apply", "--yes", "--upgrade", "--role=pytorch", **SETTINGS).expect(0)
    assert node.sh("readlink /opt/provision/envs/pytorch") == old
