"""Training speed and memory on the CPU: `lockstep train` beside the same GPT-2 in PyTorch."""

import argparse
import json
import os
import statistics
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from harness import (
    ROOT,
    build,
    execute,
    fma_peak,
    peer_python,
    positive,
    print_table,
    progress,
    ratio_with_quartiles,
)
from trainers import Trainer

# A few seconds of each. The first quarter of the steps is warm-up.
STEPS = {"tiny": 200, "small": 12, "gpt2": 6}
# About a second of each, or one step.
STEPS_IN_A_TURN = {"tiny": 20, "gpt2": 1}
# Changes to `small`, which show whether the speed is general.
VARIANTS = {
    "llama": ["model.type=llama", "model.kv_heads=2", "model.ff_width=1024"],
    "long": ["model.context=2048", "batch.global=1"],
    "odd": [
        "model.width=375",
        "model.heads=5",
        "model.ff_width=1499",
        "model.context=251",
        "batch.global=7",
    ],
}
MODES = ["eager", "compiled"]


@dataclass(frozen=True, order=True)
class Result:
    tokens_per_s: float
    resident_mib: float


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "shapes", nargs="*", default=list(STEPS), help=f"names in configs/, or {list(VARIANTS)}"
    )
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES, help="of PyTorch")
    add_workload_arguments(parser)
    parser.set_defaults(rounds=15)


def add_workload_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--steps", type=positive, help="in each run or turn (default: by the shape)"
    )
    parser.add_argument("--data", type=Path, default=shared_text(), help="the text to train on")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="for both sides"
    )


def shared_text() -> Path | None:
    folder = os.environ.get("LOCKSTEP_TEST_DATA")
    return Path(folder) / "tinyshakespeare.txt" if folder else None


def steady(rates: list[float]) -> float:
    return statistics.median(rates[len(rates) // 4 :])


def lockstep_command(
    arguments: argparse.Namespace, shape: str, folder: Path, layout: Sequence[str], ranks: int
) -> list[object]:
    settings = [
        f"steps={arguments.steps or STEPS.get(shape, 12)}",
        f"threads={max(arguments.threads // ranks, 1)}",
        "device=cpu",
        "checkpoint=none",
        "data.validation=0",
        "schedule.warmup=0",
        *([f"data.train={arguments.data}"] if arguments.data else []),
        *VARIANTS.get(shape, []),
        *layout,
        *arguments.set,
        f"--ranks={ranks}",
    ]
    program = arguments.build / "bin" / "lockstep"
    config = ROOT / "configs" / f"{'small' if shape in VARIANTS else shape}.yaml"
    return [program, "train", config, *settings, "--out", folder]


def run_lockstep(
    arguments: argparse.Namespace,
    shape: str,
    folder: Path,
    layout: Sequence[str] = (),
    ranks: int = 1,
) -> Result:
    finished = execute(lockstep_command(arguments, shape, folder, layout, ranks))
    lines = (folder / "metrics.jsonl").read_text().splitlines()
    # A step's own rate counts targets, and prompts are read too.
    rates = [
        step["tokens_per_s"] * step["tokens_read"] / step["targets"]
        for step in map(json.loads, lines)
    ]
    return Result(steady(rates), finished.peak_resident_mib)


def compare(arguments: argparse.Namespace, python: Path, shape: str) -> list[str]:
    """One row of the table."""
    steps = arguments.steps or STEPS_IN_A_TURN.get(shape, 2)
    rates: dict[str, list[float]] = {side: [] for side in ["lockstep", *arguments.modes]}
    peaks = []
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder = scratch / "run"
        trainers = {}
        for side in rates:
            if side == "lockstep":
                command = lockstep_command(arguments, shape, folder, ["steps=1000000"], 1)
                trainer = Trainer(command, folder / "metrics.jsonl")
            else:
                log = scratch / f"{side}.jsonl"
                command = [python, ROOT / "bench/peer/train.py", folder / "config.yaml", side, log]
                trainer = Trainer(command, log, {"OMP_NUM_THREADS": arguments.threads})
            trainers[side] = stack.enter_context(closing(trainer))
            trainer.take_turn(steps)  # warm-up and compilation
        for number in range(1, arguments.rounds + 1):
            peaks.append(fma_peak(arguments))
            for side, trainer in trainers.items():
                rates[side].append(trainer.take_turn(steps))
            latest = ", ".join(f"{side} {turns[-1]:,.0f}" for side, turns in rates.items())
            progress(f"{shape}, round {number}: {latest} tokens/s")
        mode = max(arguments.modes, key=lambda mode: statistics.median(rates[mode]))
        peer = trainers[mode].last_record()
        resident = {side: trainer.peak_resident_mib() for side, trainer in trainers.items()}

    ours, theirs = (statistics.median(rates[side]) for side in ("lockstep", mode))
    peak = statistics.median(peaks)
    at_peak = peak * 1e9 / int(peer["flops_per_token"])
    return [
        shape,
        f"{ours:,.0f}",
        f"{theirs:,.0f} ({peer['version']}, {mode})",
        ratio_with_quartiles(rates["lockstep"], rates[mode]),
        f"{ours / at_peak:.0%} / {theirs / at_peak:.0%} of {peak:.0f} GFLOP/s",
        f"{resident.pop('lockstep'):,.0f} / {min(resident.values()):,.0f}",
    ]


def run(arguments: argparse.Namespace) -> None:
    build(arguments, "lockstep_command", "bench_matmul")
    python = peer_python(arguments)
    heading = [
        "Shape",
        "Lockstep tokens/s",
        "PyTorch tokens/s",
        "Ratio (quartiles)",
        "Share of the FMA peak",
        "Peak resident MiB",
    ]
    print_table([heading, *(compare(arguments, python, shape) for shape in arguments.shapes)])
