"""The example that trains a diffusion U-Net, beside PyTorch in both of its memory formats."""

import argparse

from harness import positive
from twins import compare_with_twin


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--steps", type=positive, default=15, help="timed ones in each run")


def run(arguments: argparse.Namespace) -> None:
    twins = {"PyTorch": [], "PyTorch, channels last": ["--channels-last"]}
    compare_with_twin(arguments, "diffusion", ["--steps", arguments.steps + 1], twins)
