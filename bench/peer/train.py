"""Repeats a Lockstep run's work in PyTorch, and logs each step's tokens/s as a line of JSON."""

import argparse
import json
from pathlib import Path

import torch
from workload import Workload


def flops_per_token(work: Workload) -> int:
    """Of the matrix products, forward and backward; of attention, only the causal half."""
    blocks = [p for name, p in work.model.named_parameters() if name.startswith(("h.", "blocks."))]
    width = work.sizes["width"]
    attention = work.sizes["layers"] * work.sizes["context"] * width
    matrices = sum(p.numel() for p in blocks if p.dim() == 2) + width * work.sizes["vocab"]
    return int(6 * (matrices + attention))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path, help="the config.yaml of a run folder")
    parser.add_argument("mode", choices=["eager", "compiled"])
    parser.add_argument("log", type=Path)
    arguments = parser.parse_args()
    work = Workload(arguments.config)
    loss_of = torch.compile(work.model) if arguments.mode == "compiled" else work.model
    facts = {"flops_per_token": flops_per_token(work), "version": torch.__version__.split("+")[0]}
    with arguments.log.open("w") as log:
        for rate in work.measure(work.plain_step(loss_of)):
            print(json.dumps({"tokens_per_s": rate, **facts}), file=log, flush=True)


if __name__ == "__main__":
    main()
