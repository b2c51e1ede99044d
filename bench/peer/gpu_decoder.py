"""Trains a Llama of the sizes given in compiled transformers, and prints each step's tokens/s."""

import argparse
import time

import torch
from peft import LoraConfig, get_peft_model
from transformers import LlamaConfig, LlamaForCausalLM

SIZES = [
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "hidden_size",
    "intermediate_size",
    "vocab_size",
]
ROUNDS = 4
STEPS = 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in SIZES:
        parser.add_argument(name, type=int)
    parser.add_argument("--micro", type=int, required=True)
    parser.add_argument("--lora", type=int, default=0, help="the rank; 0 trains all weights")
    parser.add_argument("--context", type=int, default=1024)
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    with torch.device(arguments.device):
        config = LlamaConfig(**{name: getattr(arguments, name) for name in SIZES}, use_cache=False)
        model = LlamaForCausalLM(config)
    if arguments.lora:
        model = get_peft_model(model, LoraConfig(r=arguments.lora, target_modules="all-linear"))
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=6e-4, fused=True)
    compiled = torch.compile(model)
    shape = (arguments.micro, arguments.context)
    for _ in range(STEPS):
        start = time.perf_counter()
        for _ in range(ROUNDS):
            text = torch.randint(arguments.vocab_size, shape, device=arguments.device)
            with torch.autocast(arguments.device, dtype=torch.bfloat16):
                loss = compiled(input_ids=text, labels=text).loss
            (loss / ROUNDS).backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0, foreach=True).item()
        optimizer.step()
        optimizer.zero_grad()
        print(ROUNDS * text.numel() / (time.perf_counter() - start), flush=True)


if __name__ == "__main__":
    main()
