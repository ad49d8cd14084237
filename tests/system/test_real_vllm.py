"""The real vLLM's parser and benchmark, and a small real model behind the real unit and proxy.

The cards and the engine are stand-ins. The model comes from Hugging Face.
"""

import json
import urllib.error
import urllib.request

import pytest

from tests.support import serving
from tests.support.nodes import lab, results
from tests.support.vllm_plans import cards, cluster, node_with, wanted_of

pytestmark = pytest.mark.heavy

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
KEY = "0123456789abcdef0123"
SERVED = {"nvidia_expected_gpus": 1, "vllm_model": MODEL}
PROXIED = SERVED | {"vllm_address": "0.0.0.0", "vllm_api_key": KEY}
DRIVERS = {"0.19.1": "560.35.05", "0.36.0": "595.58.03"}


@pytest.fixture(scope="module", params=DRIVERS)
def version(request):
    return request.param


@pytest.fixture(scope="module")
def node(version, tmp_path_factory):
    folder = tmp_path_factory.mktemp("vllm")
    with lab(folder, os_name="debian-13") as (fresh,):
        serving.prepare(fresh, folder, cards=1)
        fresh.sh(f"sed -i s/580.95.05/{DRIVERS[version]}/ /usr/local/bin/nvidia-smi")
        apply(fresh, nvidia_expected_gpus=1).expect(0)
        assert version in fresh.sh("vllm-python -c 'import vllm; print(vllm.__version__)'")
        python = "--python /opt/provision/envs/vllm/bin/python"
        fresh.sh(f"/opt/provision/uv/bin/uv pip install --system-certs {python} accelerate")
        fresh.put(serving.VLLM, (serving.STANDINS / "vllm_on_cpu").read_bytes(), "755")
        yield fresh


def apply(node, **settings):
    return node.run("apply", "--yes", "--role", "vllm", **settings)


def test_vllm_accepts_each_command_line(node, version, tmp_path):
    spanning = cluster() | {"nvidia_expected_gpus": 3}
    cases = [
        ({}, {"host": "127.0.0.1", "port": 8000, "pipeline_parallel_size": 3, "max_model_len": -1}),
        ({"vllm_socket": True}, {"uds": "/run/provision-vllm/api.sock"}),
        ({"vllm_api_key": KEY, "vllm_gpu_memory": 0.8}, {"uds": "/run/provision-vllm/api.sock"}),
        (
            {"vllm_tensor_parallel": 2, "vllm_context": 5000, "vllm_port": 8100},
            {"tensor_parallel_size": 2, "max_model_len": 5000, "port": 8100},
        ),
        ({"vllm_arguments": ["--served-model-name", "a b", "--enforce-eager"]}, {}),
        (spanning, {"nnodes": 2, "node_rank": 0, "pipeline_parallel_size": 6}),
        (spanning | {"host": "b"}, {"nnodes": 2, "node_rank": 1, "host": None}),
    ]
    rig = {"driver": DRIVERS[version], "vllm_model": "org/70b-awq"}
    lines = [
        wanted_of(node_with(tmp_path, cards(3), **rig, **settings)).command()[1:]
        for settings, _ in cases
    ]
    parsed = node.sh(f"{serving.VLLM} --parse", json.dumps(lines).encode()).splitlines()[-1]
    for found, (_, wanted) in zip(json.loads(parsed), cases, strict=True):
        assert found.items() >= wanted.items()
    gone = json.dumps([[*lines[0], "--disable-frontend-multiprocessing"]]).encode()
    assert b"unrecognized arguments" in node.attempt(f"{serving.VLLM} --parse", gone).stderr


def test_a_missing_compiler_is_found_and_mended(node):
    node.sh(
        "dpkg --remove --force-depends python3-dev python3.13-dev libpython3-dev libpython3.13-dev"
    )
    ran = node.run("verify", "--role", "vllm", "--json", nvidia_expected_gpus=1).expect(1)
    assert "Python.h" in str(results(ran)["vllm: its user can compile kernels"])
    apply(node, nvidia_expected_gpus=1).expect(0)


def test_a_real_model_completes_on_loopback(node):
    apply(node, **SERVED).expect(0)
    assert not node.answers_on(8000)
    node.run("plan", "--check", "--role", "vllm", **SERVED).expect(0)


def test_a_flag_that_vllm_refuses_is_rolled_back(node):
    ran = apply(node, **SERVED, vllm_arguments=["--no-such-flag"]).expect(1)
    said = " ".join(ran.text.split())
    assert "unrecognized arguments: --no-such-flag" in said
    assert "the previous config is serving again" in said


def test_it_completes_through_the_proxy_with_the_key(node):
    apply(node, **PROXIED).expect(0)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(path, body=None, key=KEY):
        headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        data = json.dumps(body).encode() if body else None
        request = urllib.request.Request(f"http://{node.address}:8000{path}", data, headers)
        return json.load(direct.open(request, timeout=300))

    question = {"prompt": "1, 2, 3, 4,", "max_tokens": 6, "temperature": 0}
    answer = ask("/v1/completions", {"model": ask("/v1/models")["data"][0]["id"], **question})
    assert "5, 6" in answer["choices"][0]["text"]
    with pytest.raises(urllib.error.HTTPError, match="401"):
        ask("/v1/models", key="wrong")
    with pytest.raises(urllib.error.HTTPError, match="404"):
        ask("/health")


def test_vllm_s_benchmark_is_held_to_the_targets(node):
    met = node.run("bench", "llm", "--json", **PROXIED, vllm_target_tokens_per_second=0.01)
    wait, _, speed = met.expect(0).json["node1"]["figures"]
    print(wait, speed)
    assert wait["value"] > 0
    assert speed["value"] > speed["at_least"] == 0.01
    missed = node.run("bench", "llm", **PROXIED, vllm_target_tokens_per_second=10**6).expect(1)
    assert "misses the target" in " ".join(missed.text.split())


def test_a_release_that_does_not_come_up_is_rolled_back(node, version):
    """The real engine of the other release, which can't start without a card."""
    if version != "0.36.0":
        pytest.skip("driver 560 runs no other release")
    node.sh("sed -i s/none/busy/ /etc/standin-gpus")
    ran = apply(node, **PROXIED, vllm_version="0.19.1").expect(1)
    assert "the previous config is serving again" in " ".join(ran.text.split())
    assert version in node.sh("readlink /opt/provision/envs/vllm")
