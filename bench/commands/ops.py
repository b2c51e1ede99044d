"""The cost of single ops, forward and backward; by default on tiny tensors."""

import argparse
import json

from harness import ROOT, build, execute, peer_python, positive, print_table, progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--side", type=positive, default=4, help="of the square tensors")


def run(arguments: argparse.Namespace) -> None:
    build(arguments, "bench_ops")
    programs = [
        [arguments.build / "bin" / "bench_ops"],
        [peer_python(arguments), ROOT / "bench" / "peer" / "ops.py"],
    ]
    reports: list[list[dict[str, float]]] = [[], []]
    for number in range(1, arguments.rounds + 1):
        progress(f"round {number}")
        for program, taken in zip(programs, reports, strict=True):
            taken.append(json.loads(execute([*program, arguments.threads, arguments.side]).output))
    rows = [["Op", "Lockstep, µs", "PyTorch, µs", "Share of PyTorch's time"]]
    for name in reports[0][0]:
        own, peer = (min(report[name] for report in taken) * 1e6 for taken in reports)
        rows.append([f"`{name}`", f"{own:,.2f}", f"{peer:,.2f}", f"{own / peer:.2f}"])
    print_table(rows)
