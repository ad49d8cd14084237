"""Model-written config.json files, from well-known models' published figures."""

import contextlib
import threading
from unittest import mock

LLAMA_70B = {
    "model_type": "llama",
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 131072,
    "torch_dtype": "bfloat16",
}
LLAMA_8B = LLAMA_70B | {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
}
AWQ = {"quantization_config": {"quant_method": "awq", "bits": 4, "group_size": 128}}
QWEN_72B_AWQ = LLAMA_70B | {
    "model_type": "qwen2",
    "intermediate_size": 29696,
    "vocab_size": 152064,
    "max_position_embeddings": 32768,
    **AWQ,
}
MIXTRAL = LLAMA_8B | {
    "model_type": "mixtral",
    "num_local_experts": 8,
    "vocab_size": 32000,
    "max_position_embeddings": 32768,
}
QWEN3_8B = LLAMA_8B | {
    "model_type": "qwen3",
    "intermediate_size": 12288,
    "num_hidden_layers": 36,
    "vocab_size": 151936,
    "max_position_embeddings": 40960,
}
QWEN3_235B = QWEN3_8B | {
    "model_type": "qwen3_moe",
    "num_hidden_layers": 94,
    "num_attention_heads": 64,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 1536,
}
FP8 = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}
QWEN3_5_27B = {
    "model_type": "qwen3_5",
    "text_config": {
        "model_type": "qwen3_5_text",
        "dtype": "bfloat16",
        "hidden_size": 5120,
        "intermediate_size": 17408,
        "num_hidden_layers": 64,
        "num_attention_heads": 24,
        "num_key_value_heads": 4,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 48,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "vocab_size": 248320,
        "max_position_embeddings": 262144,
    },
    "vision_config": {"depth": 27, "hidden_size": 1152, "intermediate_size": 4304},
}
GEMMA_27B = {
    "model_type": "gemma3",
    "torch_dtype": "bfloat16",
    "text_config": {
        "model_type": "gemma3_text",
        "hidden_size": 5376,
        "intermediate_size": 21504,
        "num_hidden_layers": 62,
        "num_attention_heads": 32,
        "num_key_value_heads": 16,
        "head_dim": 128,
        "sliding_window": 1024,
    },
    "vision_config": {"hidden_size": 1152, "intermediate_size": 4304, "num_hidden_layers": 27},
}
MINILM = {
    "model_type": "bert",
    "hidden_size": 384,
    "intermediate_size": 1536,
    "num_hidden_layers": 6,
    "num_attention_heads": 12,
    "vocab_size": 30522,
    "max_position_embeddings": 512,
}


def listed(config, weight_bytes=0):
    """The config as it is once the checkpoint's listing has been seen."""
    return config | {"provision": {"version": 1, "weight_bytes": weight_bytes}}


ON_THE_HUB = {
    "casperhansen/llama-3.3-70b-instruct-awq": listed(LLAMA_70B | AWQ),
    "Qwen/Qwen2.5-72B-Instruct-AWQ": listed(QWEN_72B_AWQ),
    "org/70b": listed(LLAMA_70B),
    "org/70b-awq": listed(LLAMA_70B | AWQ),
    "org/8b": listed(LLAMA_8B),
    "org/8b-bnb": listed(LLAMA_8B | {"quantization_config": {"quant_method": "bitsandbytes"}}),
    "org/embed": listed(MINILM),
    "org/novel": listed({"model_type": "novel"}),
    "org/12-heads": listed({"model_type": "novel", "num_attention_heads": 12}),
    "org/big-novel": listed({"model_type": "novel", "dtype": "bfloat16"}, 50 * 2**30),
    "org/huge-novel": listed({"model_type": "novel", "dtype": "bfloat16"}, 100 * 2**30),
}
# Patches that overlap in two threads would put each other's stand-in back, for good.
_PATCHING = threading.RLock()


@contextlib.contextmanager
def hub_answers_cached():
    with _PATCHING, mock.patch("provision.fit.hub.known_config", ON_THE_HUB.__getitem__):
        yield
