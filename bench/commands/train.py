"""Training speed and memory on the CPU: `lockstep train` beside the same GPT-2 in PyTorch."""

import argparse
import json
import os
import statistics
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness import ROOT, build, execute, fma_peak, peer_python, positive, print_table, progress

# A few seconds of each. The first quarter of the steps is warm-up.
STEPS = {"tiny": 200, "small": 12, "gpt2": 6}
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


def add_workload_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--steps", type=positive, help="in each run (default: by the shape)")
    parser.add_argument("--data", type=Path, default=shared_text(), help="the text to train on")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="for both sides"
    )


def shared_text() -> Path | None:
    folder = os.environ.get("LOCKSTEP_TEST_DATA")
    return Path(folder) / "tinyshakespeare.txt" if folder else None


def steady(rates: list[float]) -> float:
    return statistics.median(rates[len(rates) // 4 :])


def run_lockstep(
    arguments: argparse.Namespace,
    shape: str,
    folder: Path,
    layout: Sequence[str] = (),
    ranks: int = 1,
) -> Result:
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
    finished = execute([program, "train", config, *settings, "--out", folder])
    lines = (folder / "metrics.jsonl").read_text().splitlines()
    rates = [json.loads(line)["tokens_per_s"] for line in lines]
    return Result(steady(rates), finished.peak_resident_mib)


def compare(arguments: argparse.Namespace, python: Path, shape: str) -> list[str]:
    """One row of the table. The sides take turns, so that both meet the same load on the host."""
    results: dict[str, list[Result]] = {side: [] for side in ["lockstep", *arguments.modes]}
    peak = 0.0
    for turn in range(arguments.rounds):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch) / "run"
            peak = max(peak, fma_peak(arguments))
            results["lockstep"].append(run_lockstep(arguments, shape, folder))
            for mode in arguments.modes:
                finished = execute(
                    [python, ROOT / "bench" / "peer" / "train.py", folder / "config.yaml", mode],
                    {"OMP_NUM_THREADS": arguments.threads},
                )
                peer = json.loads(finished.output)
                results[mode].append(Result(steady(peer["rates"]), finished.peak_resident_mib))
        latest = ", ".join(f"{side} {runs[-1].tokens_per_s:,.0f}" for side, runs in results.items())
        progress(f"{shape}, round {turn + 1}: {latest} tokens/s")

    ours = max(results.pop("lockstep"))
    theirs, mode = max((max(runs), mode) for mode, runs in results.items())
    at_peak = peak * 1e9 / peer["flops_per_token"]
    shares = " / ".join(f"{side.tokens_per_s / at_peak:.0%}" for side in (ours, theirs))
    least_resident = min(result.resident_mib for runs in results.values() for result in runs)
    return [
        shape,
        f"{ours.tokens_per_s:,.0f}",
        f"{theirs.tokens_per_s:,.0f} ({peer['version']}, {mode})",
        f"{ours.tokens_per_s / theirs.tokens_per_s:.2f}×",
        f"{shares} of {peak:.0f} GFLOP/s",
        f"{ours.resident_mib:,.0f} / {least_resident:,.0f}",
    ]


def run(arguments: argparse.Namespace) -> None:
    build(arguments, "lockstep_command", "bench_matmul")
    python = peer_python(arguments)
    heading = [
        "Shape",
        "Lockstep tokens/s",
        "PyTorch tokens/s",
        "Ratio",
        "Share of the FMA peak",
        "Peak resident MiB",
    ]
    print_table([heading, *(compare(arguments, python, shape) for shape in arguments.shapes)])
