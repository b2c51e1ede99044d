"""Greedy generation for one prompt and for sixteen, beside transformers and llama.cpp."""

import argparse
import itertools
import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness import (
    ROOT,
    BenchmarkError,
    build,
    execute,
    peer_python,
    positive,
    print_table,
    progress,
)

STORY = (
    "The old harbour town woke slowly that morning, and the fishermen were already mending their "
    "nets when a ship that nobody had seen before came round the point, low in the water and with "
    "one of its two masts gone, so that the children ran down to the quay to watch"
).split()
COUNTS = [1, 16]
SIDES = ["Lockstep", "transformers", "llama.cpp"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--tokens", type=positive, default=64, help="new ones for each prompt")
    parser.add_argument(
        "--precisions", nargs="+", choices=["bf16", "fp32"], default=["bf16", "fp32"]
    )
    parser.add_argument(
        "--llama",
        default="llama-batched-bench",
        help="that program of llama.cpp (conda-forge has it)",
    )


def write_prompts(path: Path, count: int) -> None:
    """Of 23 words if there is one, and otherwise of 16 to 31."""
    lengths = [23] if count == 1 else range(16, 16 + count)
    rows = ({"prompt": " ".join(STORY[i : i + length])} for i, length in enumerate(lengths))
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def time_lockstep(arguments: argparse.Namespace, prompts: Path, precision: str) -> float:
    command = [
        *[str(arguments.build / "bin" / "lockstep"), "generate", arguments.model],
        *["--threads", str(arguments.threads), "--prompts", str(prompts), "--precision", precision],
        *[
            "--tokens",
            str(arguments.tokens),
            "--temperature",
            "0",
            "--ignore-end",
            "--device",
            "cpu",
        ],
    ]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    seconds = re.search(r"tokens in ([\d.]+) s", finished.stderr)
    if finished.returncode != 0 or seconds is None:
        raise BenchmarkError(f"lockstep generate failed:\n{finished.stderr}")
    return float(seconds[1])


def time_llama(arguments: argparse.Namespace, file: Path, count: int, length: int) -> float:
    command = [arguments.llama, "-m", file, "-t", arguments.threads, "-tb", arguments.threads]
    command += ["-c", count * 256 * ((length + arguments.tokens) // 256 + 1)]
    # The last token of a completion is drawn, but not read.
    command += ["-npp", length, "-ntg", arguments.tokens - 1, "-npl", count]
    output = execute([*command, "--output-format", "jsonl"]).output
    return float(json.loads(next(row for row in output.splitlines() if row.startswith("{")))["t"])


def compare(
    arguments: argparse.Namespace, python: Path, folder: Path, precision: str, count: int
) -> list[str]:
    prompts, file = folder / "prompts.jsonl", folder / f"{precision}.gguf"
    write_prompts(prompts, count)
    if not file.exists():
        program = arguments.build / "bin" / "lockstep"
        execute([program, "export", arguments.model, file, "--dtype", precision])
    script = ROOT / "bench" / "peer" / "generate.py"
    peer = json.loads(
        execute(
            [
                python,
                script,
                arguments.model,
                prompts,
                precision,
                arguments.tokens,
                arguments.rounds,
            ],
            {"OMP_NUM_THREADS": arguments.threads},
        ).output
    )
    ours, llama = [], []
    for _ in range(arguments.rounds):
        ours.append(time_lockstep(arguments, prompts, precision))
        llama.append(time_llama(arguments, file, count, round(peer["prompt_tokens"] / count)))
    rates = [count * arguments.tokens / min(times) for times in [ours, peer["seconds"], llama]]
    progress(f"{precision}, {count}: {ours}, {peer['seconds']} and {llama} s")
    peers = [f"{rate:,.1f} ({rates[0] / rate:.2f}×)" for rate in rates[1:]]
    return [precision, str(count), f"{rates[0]:,.1f}", *peers]


def run(arguments: argparse.Namespace) -> None:
    if shutil.which(arguments.llama) is None:
        raise BenchmarkError(f"{arguments.llama} is not found: install llama.cpp, or give --llama")
    build(arguments, "lockstep_command")
    python = peer_python(arguments, "transformers")
    with tempfile.TemporaryDirectory() as scratch:
        rows = [
            compare(arguments, python, Path(scratch), precision, count)
            for precision, count in itertools.product(arguments.precisions, COUNTS)
        ]
    print_table([["Type", "Prompts", *(f"{side} tokens/s" for side in SIDES)], *rows])
