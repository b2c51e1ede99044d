"""Fine-tuning a published model, in full and with LoRA, beside transformers and PEFT."""

import argparse
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

from harness import (
    ROOT,
    BenchmarkError,
    build,
    execute,
    fma_peak,
    peer_python,
    print_table,
    progress,
)

from commands.data import write_chats
from commands.train import Result, add_workload_arguments, run_lockstep, steady

METHODS = {"full": ["model.lora.rank=0", "optimizer.lr=1e-4"], "lora": []}
STEPS = 6
HEADING = ["Method", "Lockstep tokens/s", "transformers tokens/s", "Ratio", "Peak resident MiB"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--chats", action="store_true", help="packed chats made from the text")
    parser.add_argument("--peer-precision", choices=["fp32", "bf16"], help="default: Lockstep's")
    add_workload_arguments(parser)
    parser.set_defaults(steps=STEPS)


def peer_options(arguments: argparse.Namespace, run: Path) -> list[object]:
    options: list[object] = []
    if precision := getattr(arguments, "peer_precision", None):
        options += ["--precision", precision]
    if getattr(arguments, "chats", False):
        program = arguments.build / "bin" / "lockstep"
        rows = run / "rows.json"
        rows.write_text(execute([program, "tokenize", run, arguments.data, "--json"]).output)
        options += ["--rows", rows]
    return options


def compare(
    arguments: argparse.Namespace,
    python: Path,
    method: str,
    settings: Sequence[str] = (),
    with_peak: bool = False,
) -> list[str]:
    ours, theirs = [], []
    for turn in range(arguments.rounds):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch) / "run"
            ours.append(run_lockstep(arguments, "finetune", folder, [*METHODS[method], *settings]))
            script = ROOT / "bench" / "peer" / "finetune.py"
            finished = execute(
                [python, script, folder / "config.yaml", *peer_options(arguments, folder)],
                {"OMP_NUM_THREADS": arguments.threads},
            )
        peer = json.loads(finished.output)
        theirs.append(Result(steady(peer["rates"]), finished.peak_resident_mib))
        rates = f"{ours[-1].tokens_per_s:,.0f} and {theirs[-1].tokens_per_s:,.0f}"
        progress(f"{method}, round {turn + 1}: {rates} tokens/s")
    best, their_best = max(ours), max(theirs)
    row = [
        method,
        f"{best.tokens_per_s:,.0f}",
        f"{their_best.tokens_per_s:,.0f} ({peer['version']})",
        f"{best.tokens_per_s / their_best.tokens_per_s:.2f}×",
        f"{best.resident_mib:,.0f} / {min(each.resident_mib for each in theirs):,.0f}",
    ]
    if with_peak:
        peak = fma_peak(arguments)
        shares = (
            each.tokens_per_s * peer["flops_per_token"] / peak / 1e9 for each in (best, their_best)
        )
        row.append("{:.0%} / {:.0%} of {:.0f} GFLOP/s".format(*shares, peak))
    return row


def run(arguments: argparse.Namespace) -> None:
    if arguments.data is None:
        raise BenchmarkError("give a text file with --data, or set LOCKSTEP_TEST_DATA")
    build(arguments, "lockstep_command", "bench_matmul")
    python = peer_python(arguments, "transformers", "peft")
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.chats:
            text, arguments.data = arguments.data.read_text(), Path(scratch) / "chats.jsonl"
            write_chats(text, arguments.data, megabytes=1)
        rows = [compare(arguments, python, each, with_peak=True) for each in arguments.methods]
    print_table([[*HEADING, "Share of the FMA peak"], *rows])
