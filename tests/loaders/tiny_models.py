"""Builds, runs and compares tiny models with random weights, of transformers' own architectures."""

from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from transformers.models.auto import modeling_auto

FAMILIES = {
    "dense": "llama mistral qwen2 qwen3 gemma2 gemma3_text phi phi3 gpt_neox opt falcon bloom olmo2 starcoder2 gpt2",
    "experts": "mixtral qwen2_moe qwen3_moe qwen3_next deepseek_v3 olmoe granitemoe gpt_oss llama4_text",
    "vision-language": "llava gemma3 qwen2_vl qwen2_5_vl qwen3_vl qwen3_vl_moe qwen3_5_moe idefics3",
    "encoder-decoder": "t5 bart marian whisper",
    "masked LM": "bert roberta distilbert modernbert deberta-v2",
    "vision": "vit",
    "state-space": "mamba mamba2 jamba falcon_h1",
}

# The first of these auto classes that knows a model type builds it.
CLASS_NAMES = [
    modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
    modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
    modeling_auto.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES,
    modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    modeling_auto.MODEL_MAPPING_NAMES,
]

# Each size, under the names that configs have for it.
SIZES = {
    1: "n_group topk_group n_groups mamba_n_groups first_k_dense_replace attn_layer_offset",
    2: "num_hidden_layers num_layers n_layer n_layers depth encoder_layers decoder_layers num_decoder_layers "
    "num_attention_heads num_key_value_heads num_heads n_head n_heads encoder_attention_heads decoder_attention_heads "
    "linear_num_key_heads linear_num_value_heads attn_layer_period",
    # Every token goes to every expert, or a rounding could change a router's choice.
    4: "num_experts_per_tok num_experts num_local_experts n_routed_experts mamba_n_heads",
    32: "qk_rope_head_dim qk_nope_head_dim state_size mamba_d_state chunk_size mamba_chunk_size",
    64: "head_dim d_kv v_head_dim kv_lora_rank q_lora_rank linear_key_head_dim linear_value_head_dim mamba_d_head",
    128: "hidden_size d_model n_embd dim embed_dim word_embed_proj_dim out_hidden_size pooler_hidden_size "
    "embedding_size",
    256: "intermediate_size intermediate_size_mlp moe_intermediate_size shared_expert_intermediate_size d_ff ffn_dim "
    "encoder_ffn_dim decoder_ffn_dim hidden_dim ffn_hidden_size mamba_d_ssm",
    320: "vocab_size decoder_vocab_size",
}
SIZE_OF = {name: size for size, names in SIZES.items() for name in names.split()}

# Further settings that a model type needs to be consistent at those sizes.
ADJUSTMENTS: dict[str, dict[str, Any]] = {
    "deepseek_v3": {"head_dim": 32},
    "mamba2": {"num_heads": 4},
    "qwen3_next": {"layer_types": ["linear_attention", "full_attention"]},
    "qwen3_5_moe_text": {"layer_types": ["linear_attention", "full_attention"]},
    "whisper": {"max_source_positions": 8},
    **{
        text: {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [8, 12, 12]}}
        for text in ("qwen2_vl_text", "qwen2_5_vl_text")
    },
}


class Mismatch(Exception):
    pass


def distance(found: torch.Tensor, expected: torch.Tensor) -> float:
    return float((found.float() - expected.float()).norm() / (expected.float().norm() + 1e-30))


def shrink(settings: dict[str, Any]) -> dict[str, Any]:
    layers = settings.get("num_hidden_layers")
    small = {}
    for name, value in settings.items():
        if isinstance(value, dict) and name.endswith("_config"):
            value = shrink(value)
        elif type(value) is int and name in SIZE_OF:
            value = SIZE_OF[name]
        elif type(value) is int and name.endswith(("pad_token_id", "bos_token_id", "eos_token_id", "start_token_id")):
            value = min(value, 3)
        elif isinstance(value, list) and len(value) == layers:
            value = value[: SIZE_OF["num_hidden_layers"]]
        small[name] = value
    return small | ADJUSTMENTS.get(settings.get("model_type", ""), {})


def build(model_type: str) -> Any:
    names = next(classes[model_type] for classes in CLASS_NAMES if model_type in classes)
    config_class = transformers.CONFIG_MAPPING[model_type]
    config = config_class.from_dict(shrink(config_class().to_dict()))
    torch.manual_seed(0)
    return getattr(transformers, names if isinstance(names, str) else names[0])(config).bfloat16().eval()


def save_with_tokenizer(model: Any, folder: str | Path = "model") -> Any:
    """The tokenizer has the words w0 to w319. Returns the model in float32."""
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{token}": token for token in range(320)}, "w0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    template = "w1 {{ messages[0].content }} w2"
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, chat_template=template).save_pretrained(folder)
    model.save_pretrained(folder)
    return model.float()


@torch.no_grad()
def run(model: Any, length: int = 12) -> torch.Tensor:
    """The model's first output for a few tokens."""
    tokens = torch.arange(10, 10 + length).unsqueeze(0)
    inputs = {"input_ids": tokens}
    if model.main_input_name == "input_features":
        shape: tuple[int, ...] = (1, model.config.num_mel_bins, 2 * model.config.max_source_positions)
        inputs = {"input_features": torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(model.dtype)}
    if model.main_input_name == "pixel_values":
        shape = (1, 3, model.config.image_size, model.config.image_size)
        inputs = {"pixel_values": torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(model.dtype)}
    if model.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = tokens
    return model(**inputs)[0].float()
