"""Saving and loading gpt2 with its optimizer, beside a plain copy of the same file."""

import argparse
import json
import os
import shutil
import tempfile
import time
from pathlib import Path

from harness import build, execute, positive, print_table, progress

CASES = ["Save, until durable", "Load from the cache", "Load from the disk"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--layers", type=positive, default=12)
    parser.add_argument("--folder", type=Path, help="on the disk to measure (default: the build)")


def drop_from_cache(path: Path) -> None:
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def copy_seconds(source: Path, target: Path, *, sync: bool) -> float:
    start = time.perf_counter()
    shutil.copyfile(source, target)
    if sync:
        with target.open("rb") as file:
            os.fsync(file.fileno())
    seconds = time.perf_counter() - start
    target.unlink()
    return seconds


def measure(arguments: argparse.Namespace, scratch: Path) -> dict[str, float]:
    program = arguments.build / "bin" / "bench_checkpoint"
    sizes = [program, arguments.threads, arguments.layers]
    in_background = json.loads(execute([*sizes, 2, scratch / "background"]).output)
    shutil.rmtree(scratch / "background")
    command = [*sizes, 1, scratch / "checkpoints"]
    saved = json.loads(execute(command).output)
    [file] = scratch.glob("checkpoints/*/*.safetensors")
    copy_seconds(file, scratch / "copy", sync=True)  # a rehearsal, as the save has one
    figures = {
        CASES[0]: saved["seconds"],
        f"{CASES[0]}: copy": copy_seconds(file, scratch / "copy", sync=True),
        f"{CASES[0]}: peak": saved["peak"],
        "blocked": saved["blocked"],
        "blocked in background": in_background["blocked"],
        "training peak": saved["peak_before"],
        "bytes": file.stat().st_size,
    }
    for case in CASES[1:]:
        if case == CASES[2]:
            drop_from_cache(file)
        loaded = json.loads(execute(command).output)
        if case == CASES[2]:
            drop_from_cache(file)
        figures[f"{case}: copy"] = copy_seconds(file, scratch / "copy", sync=False)
        figures |= {case: loaded["seconds"], f"{case}: peak": loaded["peak"]}
    return figures


def run(arguments: argparse.Namespace) -> None:
    build(arguments, "bench_checkpoint")
    rounds = []
    for number in range(1, arguments.rounds + 1):
        with tempfile.TemporaryDirectory(dir=arguments.folder or arguments.build) as scratch:
            rounds.append(measure(arguments, Path(scratch)))
        times = (
            f"{rounds[-1][case]:.2f} s (copy {rounds[-1][case + ': copy']:.2f})" for case in CASES
        )
        progress(f"round {number}: {', '.join(times)}")
    best = {name: min(figures[name] for figures in rounds) for name in rounds[0]}

    rows = [["Case", "Seconds", "Plain copy", "Ratio", "Added peak memory"]]
    for case in CASES:
        seconds, copy = best[case], best[f"{case}: copy"]
        added = max(figures[f"{case}: peak"] / figures["training peak"] for figures in rounds) - 1
        rows.append(
            [case, f"{seconds:.2f}", f"{copy:.2f}", f"{seconds / copy:.2f}×", f"{added:.1%}"]
        )
    print_table(rows)
    print(
        f"\nThe file has {best['bytes'] / 2**20:,.0f} MiB, and training peaks at "
        f"{best['training peak'] / 2**20:,.0f} MiB. A save holds it up for "
        f"{best['blocked']:.2f} s, "
        f"or for {best['blocked in background']:.2f} s in the background."
    )
