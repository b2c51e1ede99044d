"""A forward and a backward pass of single layers and composed ops, beside PyTorch."""

import argparse
import json

from harness import ROOT, build, execute, peer_python, positive, print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--steps", type=positive, default=8, help="in each run")


def run(arguments: argparse.Namespace) -> None:
    build(arguments, "bench_layers")
    numbers = [arguments.threads, arguments.steps]
    own = [arguments.build / "bin" / "bench_layers", *numbers]
    peer = [peer_python(arguments), ROOT / "bench" / "peer" / "layers.py", *numbers]
    runs = [
        [json.loads(line) for line in execute(command).output.splitlines()]
        for command in [own, peer] * arguments.rounds
    ]
    rows = [["Layer", "Input", "Lockstep, ms", "PyTorch, ms", "Lockstep's speed over it"]]
    for reports in zip(*runs, strict=True):
        ours, theirs = (min(min(each["seconds"]) for each in reports[i::2]) for i in range(2))
        times = [f"{ours * 1000:.1f}", f"{theirs * 1000:.1f}", f"{theirs / ours:.2f}×"]
        rows.append([reports[1]["name"], str(reports[1]["shape"]), *times])
    print_table(rows)
