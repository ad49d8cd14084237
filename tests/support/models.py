"""Model-written config.json files, from well-known models' published figures."""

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
ON_THE_HUB = {
    "Qwen/Qwen2.5-72B-Instruct-AWQ": QWEN_72B_AWQ,
    "org/70b": LLAMA_70B,
    "org/70b-awq": LLAMA_70B | AWQ,
    "org/8b": LLAMA_8B,
    "org/novel": {"model_type": "novel"},
}
