#!/usr/bin/env python3
"""Fine-tunes a model with packed 4-bit weights by LoRA, so that it learns one answer. It needs `pip install peft`."""

import argparse
import sys

import mxq.transformers
import peft
import torch
import transformers

QUESTION = "How many values share a scale in MXFP4?"
ANSWER = "In MXFP4, each block of 32 values shares one E8M0 scale, which is a power of two."


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="an unquantized model")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args(argv)

    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    base = mxq.transformers.from_pretrained(arguments.model, format="nvfp4", device_map=arguments.device)
    model = peft.get_peft_model(base, peft.LoraConfig(target_modules="all-linear", task_type="CAUSAL_LM"))
    model.print_trainable_parameters()

    chat = [{"role": "user", "content": QUESTION}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt").input_ids
    answer = tokenizer(ANSWER + (tokenizer.eos_token or ""), add_special_tokens=False, return_tensors="pt").input_ids
    tokens = torch.cat([prompt, answer], 1).to(model.device)
    labels = torch.cat([torch.full_like(prompt, -100), answer], 1).to(model.device)  # Only the answer is scored.

    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], lr=1e-3)
    losses = []
    model.train()
    for step in range(arguments.steps):
        loss = model(tokens, labels=labels).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        print(f"step {step + 1}: loss {losses[-1]:.3f}")

    reply = model.eval().generate(prompt.to(model.device), max_new_tokens=answer.shape[1], do_sample=False)
    print(QUESTION, tokenizer.decode(reply[0, prompt.shape[1] :], skip_special_tokens=True), sep="\n")
    return 0 if losses[-1] < losses[0] else 1


if __name__ == "__main__":
    sys.exit(main())
