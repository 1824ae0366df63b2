"""Converts a few architectures from transformers to GGUF, with the gguf package and without mxq.

Like llama.cpp's converter, which no package has, it renames tensors, permutes the rows of q and k, and stacks experts.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import tiny_models
import tokenizers
import torch
import transformers
from safetensors.torch import load_file

ARCHITECTURES = {"llama": "llama", "mixtral": "llama", "granitemoe": "granitemoe"}
ARCHITECTURES |= {"qwen2": "qwen2", "qwen3": "qwen3", "qwen3_moe": "qwen3moe"}
_PERMUTED = {"llama", "granitemoe"}
_TYPES = gguf.GGMLQuantizationType


def save_tiny(model_type: str, folder: Path, seed: int = 0, **settings: Any) -> None:
    """Saves a random model in float32, with a tokenizer of single bytes."""
    config = tiny_models.build(model_type).config
    config.update({"num_attention_heads": 2, "num_key_value_heads": 1, "initializer_range": 0.05} | settings)
    torch.manual_seed(seed)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            parameter.data.normal_(std=0.3)
    model.save_pretrained(folder)
    merges = [("t", "h"), ("th", "e")]  # transformers 5.17 misreads a GGUF array of one string.
    pieces = [f"<{index}>" for index in range(62)] + sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    pieces += map("".join, merges)
    bytewise = tokenizers.Tokenizer(tokenizers.models.BPE({each: at for at, each in enumerate(pieces)}, merges))
    bytewise.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    transformers.PreTrainedTokenizerFast(tokenizer_object=bytewise).save_pretrained(folder)


def tensors_of(folder: Path) -> dict[str, torch.Tensor]:
    """The model's tensors as llama.cpp has them."""
    config = transformers.AutoConfig.from_pretrained(folder)
    architecture = ARCHITECTURES[config.model_type]
    number = next(each for each, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(number, config.num_hidden_layers)
    tensors = {}
    for name, values in _with_stacked_experts(load_file(folder / "model.safetensors")):
        name = names.get_name(name, try_suffixes=(".weight", ".bias")) or name
        heads = {"attn_q": config.num_attention_heads, "attn_k": config.num_key_value_heads}.get(name.split(".")[-2])
        if heads and architecture in _PERMUTED:
            values = values.unflatten(0, (heads, 2, -1)).transpose(1, 2).flatten(0, 2)
        tensors[name] = values
    return tensors


def _with_stacked_experts(tensors: dict[str, torch.Tensor]) -> Iterator[tuple[str, torch.Tensor]]:
    stacks: dict[str, dict[int, torch.Tensor]] = defaultdict(dict)
    for name, values in tensors.items():
        if expert := re.fullmatch(r"model.layers.(\d+)\..*experts\.(\d+)\.(\w+?)(?:_proj)?\.weight", name):
            layer = {"w1": "gate", "w2": "down", "w3": "up"}.get(expert[3], expert[3])
            stacks[f"blk.{expert[1]}.ffn_{layer}_exps.weight"][int(expert[2])] = values
        elif name.endswith("input_linear.weight"):
            for layer, half in zip(("gate", "up"), values.chunk(2, dim=1), strict=True):
                yield f"blk.{name.split('.')[2]}.ffn_{layer}_exps.weight", half
        else:
            yield name, values
    yield from ((name, torch.stack([each[at] for at in sorted(each)])) for name, each in stacks.items())


def write(folder: Path, path: Path, dtype: str = "BF16", tensors: dict[str, torch.Tensor] | None = None) -> None:
    """Writes the model in `folder`, or its metadata with other `tensors`."""
    config = transformers.AutoConfig.from_pretrained(folder)
    writer = gguf.GGUFWriter(path, ARCHITECTURES[config.model_type])
    _add_config(writer, config)
    _add_tokenizer(writer, json.loads((folder / "tokenizer.json").read_bytes()), config)
    for name, values in (tensors or tensors_of(folder)).items():
        own = _TYPES.F32 if values.ndim == 1 or "ffn_gate_inp" in name else _TYPES[dtype]
        writer.add_tensor(name, gguf.quantize(values.float().contiguous().numpy(), own), raw_dtype=own)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_config(writer: gguf.GGUFWriter, config: Any) -> None:
    head_size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_BF16)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    if experts := getattr(config, "num_local_experts", None) or getattr(config, "num_experts", None):
        writer.add_expert_count(experts)
        writer.add_expert_used_count(config.num_experts_per_tok)
        writer.add_expert_feed_forward_length(getattr(config, "moe_intermediate_size", config.intermediate_size))
    if config.model_type == "granitemoe":
        writer.add_logit_scale(config.logits_scaling)
        writer.add_residual_scale(config.residual_multiplier)
        writer.add_embedding_scale(config.embedding_multiplier)
        writer.add_attention_scale(config.attention_multiplier)


def _add_tokenizer(writer: gguf.GGUFWriter, tokenizer: dict[str, Any], config: Any) -> None:
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    special = {each["content"] for each in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if each in special else gguf.TokenType.NORMAL for each in tokens])
    writer.add_token_merges([each if isinstance(each, str) else " ".join(each) for each in merges])
    writer.add_bos_token_id(config.bos_token_id or 1)
    writer.add_eos_token_id(config.eos_token_id or 2)
    writer.add_add_bos_token(False)


def decode(path: Path) -> dict[str, torch.Tensor]:
    """The values of all tensors, as the gguf package decodes them, each times its tensor "scale"."""
    tensors = gguf.GGUFReader(path).tensors
    values = {each.name: torch.tensor(gguf.dequantize(each.data, each.tensor_type)) for each in tensors}
    for name in [each for each in values if each.endswith(".scale")]:
        values[name.removesuffix("scale") + "weight"] *= values.pop(name).reshape(-1, 1, 1).squeeze(0)
    return values
