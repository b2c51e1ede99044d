"""How a whole run's time and memory grow at ten times the layers, data, steps or accumulation."""

import argparse
import tempfile
import time
from pathlib import Path

from harness import ROOT, BenchmarkError, build, execute, print_table

from commands.train import shared_text

# The model is minute, so that bookkeeping which grows too fast cannot hide behind arithmetic.
BASE = [
    "model={layers: 20, heads: 1, width: 16, context: 8}",
    "batch={global: 10, micro: 1}",
    "steps=20",
    "schedule.warmup=0",
    "data.validation=0",
    "zero.stage=3",
    "recompute=blocks",
    "threads=1",
    "device=cpu",
]
COPIES = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, default=shared_text(), help="the text to train on")


def measure(arguments: argparse.Namespace, settings: list[str]) -> tuple[float, float]:
    """The quickest round's seconds from start to exit, and its peak resident MiB."""
    command = [arguments.build / "bin" / "lockstep", "train", ROOT / "configs" / "tiny.yaml"]
    rounds = []
    for _ in range(arguments.rounds):
        with tempfile.TemporaryDirectory() as scratch:
            start = time.monotonic()
            finished = execute([*command, *BASE, *settings, "--out", Path(scratch) / "run"])
            rounds.append((time.monotonic() - start, finished.peak_resident_mib))
    return min(rounds)


def run(arguments: argparse.Namespace) -> None:
    if arguments.data is None:
        raise BenchmarkError("give a text file with --data, or set LOCKSTEP_TEST_DATA")
    build(arguments, "lockstep_command")
    with tempfile.TemporaryDirectory() as scratch:
        text, longer = Path(scratch) / "text.txt", Path(scratch) / "longer.txt"
        for path, copies in [(text, COPIES), (longer, 10 * COPIES)]:
            with path.open("wb") as file:
                file.writelines([arguments.data.read_bytes()] * copies)
        changes = {
            "layers": "model.layers=200",
            "data": f"data.train={longer}",
            "steps": "steps=200",
            "accumulation": "batch.global=100",
        }
        seconds, mib = measure(arguments, [f"data.train={text}"])
        rows = [["nothing", f"{seconds:.2f} s", f"{mib:.0f} MiB"]]
        for name, change in changes.items():
            more_seconds, more_mib = measure(arguments, [f"data.train={text}", change])
            rows.append([name, f"{more_seconds / seconds:.1f}×", f"{more_mib / mib:.1f}×"])
    print_table([["Ten times the", "Time", "Peak resident memory"], *rows])
