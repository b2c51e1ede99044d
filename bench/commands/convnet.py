"""Training speed of a small convolutional net, beside PyTorch in both of its memory formats."""

import argparse

from harness import ROOT, build, peer_python, positive, print_table
from turns import fastest_turns


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--steps", type=positive, default=24, help="in each run")
    parser.add_argument("--batch", type=positive, default=64, help="images in a step")


def run(arguments: argparse.Namespace) -> None:
    build(arguments, "bench_convnet")
    numbers = [arguments.threads, arguments.steps, arguments.batch]
    peer = [peer_python(arguments), ROOT / "bench" / "peer" / "convnet.py", *numbers]
    commands = {
        "Lockstep": [arguments.build / "bin" / "bench_convnet", *numbers],
        "PyTorch": peer,
        "PyTorch, channels last": [*peer, "--channels-last"],
    }
    turns = fastest_turns(commands, arguments.rounds)
    rows = [["Side", "Images/s", "Lockstep's speed over it", "Peak resident MiB", "Last loss"]]
    for side, turn in turns.items():
        rows.append(
            [
                side.replace("PyTorch", f"PyTorch {turn.report.get('version')}"),
                f"{arguments.batch / turn.seconds:,.0f}",
                f"{turn.seconds / turns['Lockstep'].seconds:.2f}×",
                f"{turn.resident_mib:,.0f}",
                f"{turn.report['loss']:.3f}",
            ]
        )
    print_table(rows)
