"""Completes a file of prompts greedily in transformers, and prints each round's seconds as JSON."""

import argparse
import json
import time
from pathlib import Path

import torch
import transformers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("prompts", type=Path)
    parser.add_argument("precision", choices=["bf16", "fp32"])
    parser.add_argument("tokens", type=int)
    parser.add_argument("rounds", type=int)
    arguments = parser.parse_args()
    dtype = torch.bfloat16 if arguments.precision == "bf16" else torch.float32
    model = transformers.AutoModelForCausalLM.from_pretrained(arguments.model, dtype=dtype)
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    texts = [json.loads(line)["prompt"] for line in arguments.prompts.read_text().splitlines()]
    batch = tokenizer(texts, return_tensors="pt", padding=True)

    def seconds_for(tokens: int) -> float:
        start = time.perf_counter()
        with torch.inference_mode():
            model.generate(**batch, do_sample=False, min_new_tokens=tokens, max_new_tokens=tokens)
        return time.perf_counter() - start

    seconds_for(2)
    seconds = [seconds_for(arguments.tokens) for _ in range(arguments.rounds)]
    print(json.dumps({"seconds": seconds, "prompt_tokens": int(batch.attention_mask.sum())}))


if __name__ == "__main__":
    main()
