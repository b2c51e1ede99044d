"""Memory budgets on the CPU: what they cost in time, and how well the plan foresees a run."""

import argparse
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness import ROOT, build, execute, print_table, progress

from commands.train import Result, add_workload_arguments, run_lockstep

MIB = 2**20
GPT2_LARGE = ["model.layers=36", "model.width=1280", "model.heads=20", "steps=3"]


@dataclass(frozen=True)
class Case:
    name: str
    shape: str
    settings: list[str]
    ranks: int = 1
    repeats: bool = False


CASES = [
    Case("tiny", "tiny", []),
    Case("small", "small", []),
    Case("small, stage 3 on two ranks", "small", ["zero.stage=3", "batch.micro=4"], ranks=2),
    Case("gpt2", "gpt2", [], repeats=True),
    Case("gpt2 in 768MiB", "gpt2", ["memory_budget=768MiB"], repeats=True),
    Case("774M parameters in 2GiB", "gpt2", [*GPT2_LARGE, "memory_budget=2GiB"]),
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--no-large", action="store_true", help="it needs 13 GB of disk")
    parser.add_argument("--offload-dir", type=Path, default=ROOT / "build")
    add_workload_arguments(parser)


def measure(arguments: argparse.Namespace, case: Case) -> tuple[Result, list[str]]:
    """A run, and its cells on memory. The plan is made from the run's resolved config."""
    settings = [*case.settings, f"zero.offload_dir={arguments.offload_dir}"]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "run"
        result = run_lockstep(arguments, case.shape, folder, settings, case.ranks)
        summary = json.loads((folder / "summary.json").read_text())
        program = arguments.build / "bin" / "lockstep"
        command = [program, "plan", folder / "config.yaml", "--json", f"--ranks={case.ranks}"]
        plan = json.loads(execute(command).output)
    progress(f"{case.name}: {result.tokens_per_s:,.0f} tokens/s")
    keys = ["peak_tensor_bytes", "peak_rss_bytes"]
    return result, [f"{plan[key] / MIB:,.1f} / {summary[key] / MIB:,.1f}" for key in keys]


def run(arguments: argparse.Namespace) -> None:
    build(arguments, "lockstep_command")
    cases = CASES[:-1] if arguments.no_large else CASES
    best: dict[str, tuple[Result, list[str]]] = {}
    for turn in range(arguments.rounds):
        for case in cases:
            if turn == 0 or case.repeats:
                measured = measure(arguments, case)
                best[case.name] = max(measured, best.get(case.name, measured))
    heading = ["Run", "Tokens/s", "Tensor MiB, planned / real", "Resident MiB, planned / real"]
    rows = [[name, f"{result.tokens_per_s:,.0f}", *cells] for name, (result, cells) in best.items()]
    print_table([heading, *rows])
    slowdown = best["gpt2"][0].tokens_per_s / best["gpt2 in 768MiB"][0].tokens_per_s
    print(f"\nIn 768MiB, a step of gpt2 takes {slowdown:.2f}× the time.")
