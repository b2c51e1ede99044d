"""What the benchmarks share: builds, the peer's environment, and measured child processes."""

import argparse
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PEER_PACKAGES = ["torch", "numpy", "pyyaml"]


class BenchmarkError(Exception):
    """A failure that is reported without a traceback."""


@dataclass(frozen=True)
class Finished:
    output: str
    peak_resident_mib: float


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is below 1")
    return int(text)


def add_common_arguments(parser: argparse.ArgumentParser) -> None:
    cores = len(os.sched_getaffinity(0))
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="the build folder")
    parser.add_argument("--no-build", action="store_true", help="use the programs as they are")
    parser.add_argument(
        "--python", type=Path, help="a Python with torch and yaml (default: a new one)"
    )
    parser.add_argument("--threads", type=positive, default=cores, help="for each side")
    parser.add_argument("--rounds", type=positive, default=3, help="turns that each side takes")


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def execute(command: Sequence[object], variables: Mapping[str, object] | None = None) -> Finished:
    """Runs a command to its end. Its messages are shown only if it fails."""
    words = [str(word) for word in command]
    environment = os.environ | {name: str(value) for name, value in (variables or {}).items()}
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as messages:
        try:
            child = subprocess.Popen(words, stdout=output, stderr=messages, env=environment)
        except OSError as error:
            raise BenchmarkError(f"cannot start {words[0]}: {error.strerror}") from error
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        messages.seek(0)
        if child.returncode != 0:
            said = (output.read() + messages.read())[-4000:]
            raise BenchmarkError(
                f"{shlex.join(words)} ended with status {child.returncode}:\n{said}"
            )
        return Finished(output.read(), usage.ru_maxrss / 1024)


def build(arguments: argparse.Namespace, *targets: str) -> None:
    if arguments.no_build:
        return
    progress("building")
    if not (arguments.build / "CMakeCache.txt").exists():
        execute(["cmake", "-S", ROOT, "-B", arguments.build, "-G", "Ninja"])
    execute(["cmake", "--build", arguments.build, "--target", *targets])


def peer_python(arguments: argparse.Namespace, *more_packages: str) -> Path:
    """The interpreter that --python names, or one that is installed in the build folder."""
    if arguments.python is not None:
        return Path(arguments.python)
    folder = Path(arguments.build) / "peer"
    python = folder / "bin" / "python"
    packages = [*PEER_PACKAGES, *more_packages]
    complete = folder / "-".join(["complete", *more_packages])
    if not complete.exists():
        progress(f"installing {', '.join(packages)} in {folder}")
        execute([sys.executable, "-m", "venv", folder])
        execute([python, "-m", "pip", "install", *packages])
        complete.touch()
    return python


def fma_peak(arguments: argparse.Namespace) -> float:
    """In GFLOP/s, on the benchmark's threads. It needs the target bench_matmul."""
    program = arguments.build / "bin" / "bench_matmul"
    return float(execute([program, "--peak"], {"LOCKSTEP_THREADS": arguments.threads}).output)


def ratio_with_quartiles(ours: Sequence[float], theirs: Sequence[float]) -> str:
    """Of speeds that were measured in turns: the median of the rounds' ratios."""
    ratios = sorted(a / b for a, b in zip(ours, theirs, strict=True))
    quarter = len(ratios) // 4
    return f"{statistics.median(ratios):.2f}× ({ratios[quarter]:.2f} to {ratios[-1 - quarter]:.2f})"


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Prints Markdown; the first row is the heading."""
    widths = [max(len(cell) for cell in column) for column in zip(*rows, strict=True)]
    for row in [rows[0], ["-" * width for width in widths], *rows[1:]]:
        cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        print(f"| {' | '.join(cells)} |")
