"""The model of bench/recompute.cpp in PyTorch, with torch.utils.checkpoint for recompute."""

import argparse

import torch
from gpt2 import GPT2
from steps import time_steps
from torch.utils.checkpoint import checkpoint


class Checkpointed(torch.nn.Module):
    def __init__(self, block: torch.nn.Module) -> None:
        super().__init__()
        self.block = block

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        result: torch.Tensor = checkpoint(self.block, x, use_reentrant=False)
        return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ["threads", "steps", "batch", "width", "context"]:
        parser.add_argument(name, type=int)
    parser.add_argument("--recompute", action="store_true")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    torch.manual_seed(0)

    width, context = arguments.width, arguments.context
    model = GPT2(layers=12, heads=4, width=width, ff_width=4 * width, context=context, vocab=65)
    if arguments.recompute:
        model.h = torch.nn.ModuleList(Checkpointed(block) for block in model.h)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, fused=True)
    tokens, targets = torch.randint(65, (2, arguments.batch, context))
    time_steps(arguments.steps, optimizer, lambda: model(tokens, targets))


if __name__ == "__main__":
    main()
