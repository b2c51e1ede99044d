"""What the promise costs: the share of a step that adds and moves gradients in their order."""

import argparse
import json
import tempfile
from collections import Counter
from pathlib import Path

from harness import build, print_table, progress

from commands.train import add_workload_arguments, run_lockstep

ADDING = "adding gradients in order"
WAITING = ["waiting for transfers", "waiting for other ranks"]
CONTEXT = 256
GLOBAL_BATCH = 16
STEPS = 7


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--micro", nargs="+", type=int, default=[1, 2, 8], help="samples")
    parser.add_argument("--ranks", nargs="+", type=int, default=[1, 2])
    add_workload_arguments(parser)
    parser.set_defaults(steps=STEPS)


def shares(trace: Path) -> dict[str, float]:
    """Of rank 0's time, by the name of the span. A span's time leaves out the spans inside it."""
    events = json.loads(trace.read_text())
    spans = [each for each in events if each["ph"] == "X" and each["pid"] == 0]
    spans.sort(key=lambda span: (span["ts"], -span["dur"]))
    nanoseconds: Counter[str] = Counter()
    open_spans: list[tuple[str, float]] = []
    for span in spans:
        open_spans = [(name, end) for name, end in open_spans if end > span["ts"]]
        nanoseconds[span["name"]] += round(span["dur"] * 1000)
        if open_spans:
            nanoseconds[open_spans[-1][0]] -= round(span["dur"] * 1000)
        open_spans.append((span["name"], span["ts"] + span["dur"]))
    whole = max(span["ts"] + span["dur"] for span in spans) - spans[0]["ts"]
    return {name: time / 1000 / whole for name, time in nanoseconds.items()}


def measure(arguments: argparse.Namespace, micro: int, ranks: int) -> list[str]:
    settings = [f"batch.global={GLOBAL_BATCH}", f"batch.micro={micro}", "--profile"]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "run"
        result = run_lockstep(arguments, "small", folder, settings, ranks)
        share = shares(folder / "trace.json")
    progress(f"micro-batch {micro}, {ranks} ranks: {result.tokens_per_s:,.0f} tokens/s")
    return [
        f"{micro * CONTEXT:,}",
        str(ranks),
        f"{result.tokens_per_s:,.0f}",
        f"{share.get(ADDING, 0):.1%}",
        *(f"{share.get(name, 0):.1%}" for name in WAITING),
    ]


def run(arguments: argparse.Namespace) -> None:
    build(arguments, "lockstep_command")
    heading = ["Tokens a micro-batch", "Ranks", "Tokens/s", "Adding", "Transfers", "Other ranks"]
    rows = [
        measure(arguments, size, ranks) for ranks in arguments.ranks for size in arguments.micro
    ]
    print_table([heading, *rows])
