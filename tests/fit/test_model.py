"""Shapes, against what transformers builds from the same config."""

import json
import sys

import pytest

from provision.errors import BadInput
from provision.fit.families import FAMILIES, WITH_VISION
from provision.fit.hub import read_config
from provision.fit.model import read_shape
from provision.fit.quantisation import UnsizableError
from tests.support.models import AWQ, LLAMA_8B, LLAMA_70B, MINILM, MIXTRAL, QWEN3_5_27B, listed

# Beside each architecture's defaults.
VARIANTS = [
    ("llama", LLAMA_70B),
    ("mixtral", MIXTRAL),
    ("llama", {"tie_word_embeddings": True, "num_hidden_layers": 4, "head_dim": 64}),
    ("qwen2_moe", {"decoder_sparse_step": 2, "mlp_only_layers": [1, 2]}),
    ("deepseek_v3", {"q_lora_rank": None, "n_routed_experts": 4, "n_shared_experts": 2}),
]


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("kind", "changes"),
    # Kimi K2 is DeepSeek V3 under another name.
    [*((k, {}) for k in {**FAMILIES, **WITH_VISION} if k != "kimi_k2"), *VARIANTS],
)
def test_the_parameter_count_is_within_one_percent(kind, changes, monkeypatch):
    # Other tests import Ansible, which replaces sys.intern with an object that PyTorch refuses.
    monkeypatch.setattr(sys, "intern", getattr(sys.intern, "unpatched_implementation", sys.intern))
    import torch
    import transformers

    config = transformers.AutoConfig.for_model(**{"model_type": kind, **changes})
    builder = "AutoModelForImageTextToText" if kind in WITH_VISION else "AutoModelForCausalLM"
    builder = "AutoModel" if "bert" in kind else builder
    with torch.device("meta"):
        built = getattr(transformers, builder).from_config(config)
    ours = read_shape(json.loads(config.to_json_string())).parameters
    print(f"{kind}: {ours / built.num_parameters() - 1:.4%}")
    assert ours == pytest.approx(built.num_parameters(), rel=0.01)


@pytest.mark.heavy
@pytest.mark.parametrize("model", ["HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_the_size_of_a_real_checkpoint_is_within_one_percent(model, tmp_path):
    from huggingface_hub import snapshot_download

    snapshot_download(model, local_dir=tmp_path, allow_patterns=["config.json", "*.safetensors"])
    ours = read_shape(json.loads((tmp_path / "config.json").read_text())).checkpoint_bytes
    real = (tmp_path / "model.safetensors").stat().st_size
    print(ours, real)
    assert ours == pytest.approx(real, rel=0.01)


@pytest.mark.parametrize(
    ("config", "billions", "kib_a_token"),
    [(LLAMA_70B, 70.55, 320), (LLAMA_8B, 8.03, 128), (MIXTRAL, 46.70, 128), (MINILM, 0.02, 0)],
)
def test_published_figures(config, billions, kib_a_token):
    shape = read_shape(config)
    assert round(shape.parameters / 1e9, 2) == billions
    assert shape.cache_bytes_per_token == kib_a_token * 1024


def test_four_bits_a_weight_leave_the_embeddings_whole():
    assert round(read_shape(LLAMA_70B | AWQ).weight_bytes() / 2**30) == 37


@pytest.mark.parametrize(
    ("scheme", "bits"),
    [
        ({"quant_method": "gptq", "bits": 8, "group_size": -1}, 8),
        ({"quant_method": "fp8", "weight_block_size": [128, 128]}, 8),
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, 4.5),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, 4.5),
        (
            {
                "quant_method": "compressed-tensors",
                "config_groups": {"group_0": {"weights": {"num_bits": 4, "group_size": 128}}},
            },
            4.125,
        ),
    ],
)
def test_quantisations(scheme, bits):
    assert read_shape(LLAMA_8B | {"quantization_config": scheme}).quantisation.bits == bits


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        (LLAMA_8B | {"model_type": "jamba"}, '"jamba"'),
        (LLAMA_8B | {"quantization_config": {"quant_method": "aqlm"}}, '"aqlm"'),
        ({"model_type": "llama"}, "hidden_size"),
    ],
)
def test_what_is_not_known_is_not_guessed(config, reason):
    with pytest.raises(UnsizableError, match=reason):
        read_shape(config)


@pytest.mark.parametrize("layers", [0, -1, "32", 1.5, True, 10**8, [], {}])
def test_impossible_figures_are_refused(layers):
    with pytest.raises(BadInput, match="num_hidden_layers"):
        read_shape(LLAMA_8B | {"num_hidden_layers": layers})


def test_a_hybrid_model_caches_only_its_full_layers():
    shape = read_shape(QWEN3_5_27B)
    assert (round(shape.parameters / 1e9), shape.cache_bytes_per_token) == (27, 16 * 4096)


@pytest.mark.parametrize(
    "spared",
    [
        ["self_attn"],
        ["model.layers.*.self_attn"],
        ["re:.*self_attn.*"],
        [f"model.layers.{n}.self_attn.{m}_proj" for n in range(32) for m in "qkvo"],
    ],
)
def test_spared_modules_keep_16_bits_however_they_are_named(spared):
    def size(names):
        scheme = {"quant_method": "fp8", "ignore": ["lm_head", "mlp.gate", *names]}
        return read_shape(LLAMA_8B | {"quantization_config": scheme}).weight_bytes()

    assert size(spared) - size([]) == 32 * 2 * 4096 * (4096 + 1024)


def test_the_listing_gives_the_weights_of_any_quantisation():
    novel = LLAMA_8B | {"quantization_config": {"quant_method": "quark"}}
    for config in (novel, LLAMA_8B | AWQ):
        assert read_shape(listed(config, 7 * 10**9)).weight_bytes() == pytest.approx(7e9)
    # A folder of Git LFS pointers.
    assert read_shape(listed(LLAMA_8B, 500)).weight_bytes() == read_shape(LLAMA_8B).weight_bytes()


@pytest.mark.parametrize(("weights", "context"), [("consolidated", 32768), ("model", 131072)])
def test_mistral_s_format_has_the_context_of_its_own_file(tmp_path, weights, context):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA_8B))
    (tmp_path / "params.json").write_text('{"max_position_embeddings": 32768}')
    (tmp_path / f"{weights}.safetensors").touch()
    assert read_shape(read_config(tmp_path)).max_context == context
