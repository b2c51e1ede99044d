"""Runs an example with --record, and then its twin in PyTorch on the very same inputs."""

import argparse
import json
import statistics
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness import ROOT, build, execute, peer_python, print_table, progress


def compare_with_twin(
    arguments: argparse.Namespace,
    name: str,
    flags: Sequence[object],
    twins: Mapping[str, Sequence[object]],
) -> None:
    """`twins` holds the flags of each way to run bench/peer/NAME.py.

    A turn's time is its mean step after the first, and a side's is that of its fastest turn.
    """
    build(arguments, f"example_{name}")
    python = peer_python(arguments, "transformers")
    seconds: dict[str, list[float]] = {side: [] for side in ["Lockstep", *twins]}
    losses = {}
    with tempfile.TemporaryDirectory() as folder:
        for number in range(1, arguments.rounds + 1):
            progress(f"round {number}")
            program = arguments.build / "bin" / "examples" / name
            execute([program, *flags, "--record", folder], {"LOCKSTEP_THREADS": arguments.threads})
            steps = [line.split() for line in Path(folder, "steps.txt").read_text().splitlines()]
            seconds["Lockstep"].append(statistics.mean(float(taken) for taken, _ in steps[1:]))
            losses["Lockstep"] = [float(loss) for _, loss in steps]
            for side, own_flags in twins.items():
                script = ROOT / "bench" / "peer" / f"{name}.py"
                report = json.loads(
                    execute([python, script, folder, arguments.threads, *own_flags]).output
                )
                seconds[side].append(statistics.mean(report["seconds"][1:]))
                losses[side] = report["losses"]

    rows = [
        ["Side", "ms a step", "Lockstep's speed over it", "First loss", "Last loss", "Largest gap"]
    ]
    for side, turns in seconds.items():
        gaps = (abs(a - b) for a, b in zip(losses[side], losses["Lockstep"], strict=True))
        rows.append(
            [
                side.replace("PyTorch", f"PyTorch {report['version']}"),
                f"{min(turns) * 1000:,.0f}",
                f"{min(turns) / min(seconds['Lockstep']):.2f}×",
                f"{losses[side][0]:.6f}",
                f"{losses[side][-1]:.6f}",
                f"{max(gaps):.0e}",
            ]
        )
    print_table(rows)
