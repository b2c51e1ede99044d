"""The contrastive example beside the same program in PyTorch: its losses and its speed."""

import argparse
import tempfile

from harness import ROOT, build, peer_python, positive, print_table
from turns import fastest_turns


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--steps", type=positive, default=40, help="in each run")
    parser.add_argument("--batch", type=positive, default=1024, help="pairs in a step")
    parser.add_argument("--width", type=positive, default=512, help="of the towers")


def run(arguments: argparse.Namespace) -> None:
    build(arguments, "example_two_towers")
    python = peer_python(arguments, "safetensors")
    sizes = {"--steps": arguments.steps, "--batch": arguments.batch, "--width": arguments.width}
    with tempfile.TemporaryDirectory() as folder:
        start = f"{folder}/start.safetensors"
        example = [arguments.build / "bin" / "examples" / "two_towers", "--twin", start]
        example += [word for pair in sizes.items() for word in pair]
        peer = [python, ROOT / "bench" / "peer" / "two_towers.py", start, arguments.threads]
        commands = {
            "Lockstep": ["env", f"LOCKSTEP_THREADS={arguments.threads}", *example],
            "PyTorch": [*peer, *sizes.values()],
        }
        turns = fastest_turns(commands, arguments.rounds)
    ours = turns["Lockstep"]
    rows = [
        [
            "Side",
            "Pairs/s",
            "Lockstep's speed over it",
            "Peak resident MiB",
            "First loss",
            "Last loss",
        ]
    ]
    for side, turn in turns.items():
        rows.append(
            [
                side.replace("PyTorch", f"PyTorch {turn.report.get('version')}"),
                f"{arguments.batch / turn.seconds:,.0f}",
                f"{turn.seconds / ours.seconds:.2f}×",
                f"{turn.resident_mib:,.0f}",
                f"{turn.report['losses'][0]:.5f}",
                f"{turn.report['losses'][-1]:.5f}",
            ]
        )
    print_table(rows)
    pairs = zip(ours.report["losses"], turns["PyTorch"].report["losses"], strict=True)
    print(f"\nThe losses of a step differ by at most {max(abs(a - b) for a, b in pairs):.1e}.")
