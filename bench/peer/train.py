"""Repeats a Lockstep run's work in PyTorch, and prints each step's tokens/s as JSON."""

import argparse
import json
from pathlib import Path

import torch
from workload import Workload


def flops_per_token(layers: int, width: int, ff_width: int, context: int, vocab: int) -> int:
    """Forward and backward; of attention, only the causal half."""
    return 6 * width * (layers * (4 * width + 2 * ff_width + context) + vocab)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path, help="the config.yaml of a run folder")
    parser.add_argument("mode", choices=["eager", "compiled"])
    arguments = parser.parse_args()
    work = Workload(arguments.config)
    loss_of = torch.compile(work.model) if arguments.mode == "compiled" else work.model
    rates = work.measure(work.plain_step(loss_of))
    version = torch.__version__.split("+")[0]
    print(
        json.dumps(
            {"rates": rates, "flops_per_token": flops_per_token(**work.sizes), "version": version}
        )
    )


if __name__ == "__main__":
    main()
