"""What recompute saves and costs on a 12-block GPT-2, beside PyTorch's checkpoint."""

import argparse

from harness import ROOT, build, peer_python, positive, print_table
from turns import fastest_turns


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--steps", type=positive, default=8, help="in each run")
    parser.add_argument("--batch", type=positive, default=16, help="samples in a step")
    parser.add_argument("--width", type=positive, default=128, help="a multiple of 4")
    parser.add_argument("--context", type=positive, default=256)


def change(before: float, after: float) -> str:
    return f"{before:,.0f} → {after:,.0f} ({after / before:.2f}×)"


def run(arguments: argparse.Namespace) -> None:
    build(arguments, "bench_recompute")
    numbers = [
        arguments.threads,
        arguments.steps,
        arguments.batch,
        arguments.width,
        arguments.context,
    ]
    sides = {
        "Lockstep": [arguments.build / "bin" / "bench_recompute", *numbers],
        "PyTorch": [peer_python(arguments), ROOT / "bench" / "peer" / "recompute.py", *numbers],
    }
    commands: dict[str, list[object]] = {}
    for side, command in sides.items():
        commands |= {side: command, f"{side} with recompute": [*command, "--recompute"]}
    turns = fastest_turns(commands, arguments.rounds)

    rows = [["Side", "ms a step", "Peak resident MiB", "Peak tensor MiB"]]
    for side in sides:
        pair = turns[side], turns[f"{side} with recompute"]
        tensors = [turn.report.get("peak_tensor_bytes", 0) / 2**20 for turn in pair]
        rows.append(
            [
                f"{side} {pair[0].report.get('version', '')}".strip(),
                change(*(turn.seconds * 1000 for turn in pair)),
                change(*(turn.resident_mib for turn in pair)),
                change(*tensors) if all(tensors) else "not counted",
            ]
        )
    print_table(rows)
