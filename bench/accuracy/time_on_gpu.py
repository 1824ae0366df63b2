#!/usr/bin/env python3
"""Times `mxq quantize --data` against llm-compressor's GPTQ, on a few blocks of large models with random weights.

Each side loads the checkpoint, calibrates on the same windows in bfloat16, and writes its output to the disk. A first
run of each compiles its kernels, and is not counted.
"""

import argparse
import functools
import gc
import os
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import mxq
import tokenizers
import torch
import transformers
from compressed_tensors.quantization import preset_name_to_scheme
from datasets import Dataset
from llmcompressor import oneshot
from llmcompressor.modifiers.gptq import GPTQModifier

LENGTH = 512
VOCABULARY = 8192  # Small, so that the blocks take the time.
MODELS = {
    "Llama-3-8B": functools.partial(
        transformers.LlamaConfig,
        hidden_size=4096,
        intermediate_size=14336,
        num_attention_heads=32,
        num_key_value_heads=8,
    ),
    "Qwen3-30B-A3B": functools.partial(
        transformers.Qwen3MoeConfig,
        hidden_size=2048,
        head_dim=128,
        num_attention_heads=32,
        num_key_value_heads=4,
        num_experts=128,
        num_experts_per_tok=8,
        moe_intermediate_size=768,
        norm_topk_prob=True,
    ),
}


def make_model(name: str, blocks: int, folder: Path) -> None:
    config = MODELS[name](vocab_size=VOCABULARY, num_hidden_layers=blocks)
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.get_input_embeddings().weight.data.normal_()  # Tokens must differ enough to reach all experts.
    model.save_pretrained(folder)
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{token}": token for token in range(VOCABULARY)}, "w0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)


def with_mxq(work: Path, format: str, windows: torch.Tensor) -> None:
    (work / "text").write_text(" ".join(f"w{token}" for token in windows.flatten().tolist()))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        options = {"data": work / "text", "windows": len(windows), "device": "cuda", "loader": "vllm", "force": True}
        done = mxq.quantize_checkpoint(work / "model", work / "ours", format, **options)
    assert done is not None and not done.uncalibrated


def with_llm_compressor(work: Path, format: str, windows: torch.Tensor) -> None:
    """Its fastest settings: large batches, everything on the GPU, and experts that see only their own tokens."""
    model = transformers.AutoModelForCausalLM.from_pretrained(work / "model", dtype=torch.bfloat16, device_map="cuda")
    scheme = preset_name_to_scheme(f"{format.upper()}A16", ["Linear"])
    oneshot(
        model=model,
        processor=transformers.AutoTokenizer.from_pretrained(work / "model"),
        dataset=Dataset.from_dict({"input_ids": windows.tolist(), "attention_mask": torch.ones_like(windows).tolist()}),
        recipe=GPTQModifier(config_groups={"all": scheme}, ignore=["lm_head", "re:.*mlp.gate$"]),
        max_seq_length=LENGTH,
        num_calibration_samples=len(windows),
        batch_size=32,
        moe_calibrate_all_experts=False,
        sequential_offload_device="cuda",
        output_dir=str(work / "theirs"),
    )


def seconds_of(run: Callable[[], None]) -> float:
    gc.collect()
    os.sync()
    torch.cuda.synchronize()
    start = time.perf_counter()
    run()
    os.sync()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, action="append", help="may repeat (default: both)")
    parser.add_argument("--format", choices=["mxfp4", "nvfp4"], action="append", help="may repeat (default: both)")
    parser.add_argument("--blocks", type=int, default=4)
    parser.add_argument("--windows", type=int, default=256)
    parser.add_argument("--repeats", type=int, default=1)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    windows = torch.randint(VOCABULARY, (arguments.windows, LENGTH))
    print(f"{torch.cuda.get_device_name()}, {arguments.blocks} blocks, {len(windows)} x {LENGTH} tokens")
    for name in arguments.model or MODELS:
        with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as work:
            make_model(name, 1, Path(small, "model"))
            make_model(name, arguments.blocks, Path(work, "model"))
            for format in arguments.format or ["mxfp4", "nvfp4"]:
                times = []
                for side in (with_mxq, with_llm_compressor):
                    side(Path(small), format, windows[:32])
                    run = functools.partial(side, Path(work), format, windows)
                    times.append(
                        statistics.median(seconds_of(run) for _ in range(arguments.repeats)) / arguments.blocks
                    )
                ours, theirs = times
                print(
                    f"{name} {format}: mxq {ours:.2f} s a block, llm-compressor {theirs:.2f} s, {theirs / ours:.2f}x",
                    flush=True,
                )


if __name__ == "__main__":
    main()
