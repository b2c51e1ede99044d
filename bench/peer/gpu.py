"""Trains scripts/gpu-check's GPT-2 124M in compiled PyTorch, and prints each step's tokens/s."""

import argparse
import time

import torch
from gpt2 import GPT2, decay_groups


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ["--steps", "--batch", "--micro"]:
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--context", type=int, default=1024)
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    vocab = 50304
    model = GPT2(
        layers=12, heads=12, width=768, ff_width=3072, context=arguments.context, vocab=vocab
    ).to(arguments.device)
    optimizer = torch.optim.AdamW(
        decay_groups(model), lr=6e-4, betas=(0.9, 0.95), weight_decay=0.1, fused=True
    )
    loss_of = torch.compile(model)
    shape = (arguments.micro, arguments.context + 1)
    rounds = arguments.batch // arguments.micro
    for _ in range(arguments.steps):
        start = time.perf_counter()
        for _ in range(rounds):
            text = torch.randint(vocab, shape, device=arguments.device)
            with torch.autocast(arguments.device, dtype=torch.bfloat16):
                loss = loss_of(text[:, :-1].contiguous(), text[:, 1:].contiguous())
            (loss / rounds).backward()
        # Reading the norm waits for the device, at the same point as Lockstep's step does.
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True).item()
        optimizer.step()
        optimizer.zero_grad()
        print(arguments.batch * arguments.context / (time.perf_counter() - start), flush=True)


if __name__ == "__main__":
    main()
