"""Fine-tuning a published model, in full and with LoRA, beside transformers and PEFT."""

import argparse
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

from harness import ROOT, BenchmarkError, build, execute, peer_python, print_table, progress

from commands.train import Result, add_workload_arguments, run_lockstep, steady

METHODS = {"full": ["model.lora.rank=0", "optimizer.lr=1e-4"], "lora": []}
STEPS = 6
HEADING = ["Method", "Lockstep tokens/s", "transformers tokens/s", "Ratio", "Peak resident MiB"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    add_workload_arguments(parser)
    parser.set_defaults(steps=STEPS)


def compare(
    arguments: argparse.Namespace, python: Path, method: str, settings: Sequence[str] = ()
) -> list[str]:
    ours, theirs = [], []
    for turn in range(arguments.rounds):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch) / "run"
            ours.append(run_lockstep(arguments, "finetune", folder, [*METHODS[method], *settings]))
            finished = execute(
                [python, ROOT / "bench" / "peer" / "finetune.py", folder / "config.yaml"],
                {"OMP_NUM_THREADS": arguments.threads},
            )
        peer = json.loads(finished.output)
        theirs.append(Result(steady(peer["rates"]), finished.peak_resident_mib))
        rates = f"{ours[-1].tokens_per_s:,.0f} and {theirs[-1].tokens_per_s:,.0f}"
        progress(f"{method}, round {turn + 1}: {rates} tokens/s")
    best, their_best = max(ours), max(theirs)
    return [
        method,
        f"{best.tokens_per_s:,.0f}",
        f"{their_best.tokens_per_s:,.0f} ({peer['version']})",
        f"{best.tokens_per_s / their_best.tokens_per_s:.2f}×",
        f"{best.resident_mib:,.0f} / {min(each.resident_mib for each in theirs):,.0f}",
    ]


def run(arguments: argparse.Namespace) -> None:
    if arguments.data is None:
        raise BenchmarkError("give a text file with --data, or set LOCKSTEP_TEST_DATA")
    build(arguments, "lockstep_command")
    python = peer_python(arguments, "transformers", "peft")
    print_table([HEADING, *(compare(arguments, python, each) for each in arguments.methods)])
