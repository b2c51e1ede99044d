"""A step of DPO and of GRPO on a published model, beside TRL."""

import argparse
import json
import random
import statistics
import sys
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

from commands.train import shared_text

# The reward differs within nearly every group, so that neither side can leave a completion out.
REWARD = "import json, sys\nfor line in sys.stdin: print(len(json.loads(line)['completion']))\n"
OBJECTIVES: dict[str, tuple[int, dict[str, object]]] = {
    "dpo": (4, {}),
    "grpo": (2, {"group": 8, "max_new_tokens": 32, "reward": [sys.executable, "reward.py"]}),
}
HEADING = ["Objective", "Lockstep, s", "TRL, s", "Ratio", "Peak resident MiB", "Second loss"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--objectives", nargs="+", choices=OBJECTIVES, default=list(OBJECTIVES))
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--steps", type=positive, default=2, help="timed ones, after a first")
    parser.add_argument("--data", type=Path, default=shared_text(), help="a text to cut rows from")


def write_run(arguments: argparse.Namespace, objective: str, folder: Path) -> Path:
    """Each step takes the same rows: prompts of 12 to 36 words, and answers of 16 to 56."""
    words, draw = arguments.data.read_text()[:100_000].split(), random.Random(0)

    def passage(fewest: int, most: int) -> str:
        start = draw.randrange(len(words) - most)
        return " ".join(words[start : start + draw.randint(fewest, most)])

    batch, keys = OBJECTIVES[objective]
    rows = [{"prompt": passage(12, 36)} for _ in range(batch)]
    for row in rows if objective == "dpo" else []:
        row |= {"chosen": " " + passage(16, 56), "rejected": " " + passage(16, 56)}
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "reward.py").write_text(REWARD)
    config = {
        "steps": arguments.steps + 1,
        "model": {"from": arguments.model},
        "objective": {"type": objective} | keys,
        "data": {"train": "rows.jsonl"},
        "batch": {"global": batch},
        "optimizer": {"type": "adamw", "lr": 1e-6, "weight_decay": 0, "clip": 1},
        "device": "cpu",
        "threads": arguments.threads,
        "checkpoint": "none",
    }
    (folder / "config.json").write_text(json.dumps(config))
    return folder / "config.json"


def compare(arguments: argparse.Namespace, python: Path, objective: str) -> list[str]:
    our_seconds, their_seconds = [], []
    for turn in range(arguments.rounds):
        with tempfile.TemporaryDirectory() as scratch:
            config, folder = write_run(arguments, objective, Path(scratch)), Path(scratch) / "run"
            ours = execute([arguments.build / "bin" / "lockstep", "train", config, "--out", folder])
            lines = (folder / "metrics.jsonl").read_text().splitlines()
            theirs = execute(
                [python, ROOT / "bench" / "peer" / "posttrain.py", config],
                {"OMP_NUM_THREADS": arguments.threads},
            )
        steps, peer = (
            [json.loads(line) for line in lines],
            json.loads(theirs.output.splitlines()[-1]),
        )
        our_seconds += [step["targets"] / step["tokens_per_s"] for step in steps[1:]]
        their_seconds += peer["seconds"][1:]
        progress(f"{objective}, round {turn + 1}: {our_seconds} and {their_seconds} s")
    own, other = statistics.median(our_seconds), statistics.median(their_seconds)
    return [
        objective,
        f"{own:.2f}",
        f"{other:.2f} ({peer['version']})",
        f"{other / own:.2f}×",
        f"{ours.peak_resident_mib:,.0f} / {theirs.peak_resident_mib:,.0f}",
        f"{steps[1]['loss']:.5f} / {peer['losses'][1]:.5f}" if objective == "dpo" else "",
    ]


def run(arguments: argparse.Namespace) -> None:
    if arguments.data is None:
        raise BenchmarkError("give a text file with --data, or set LOCKSTEP_TEST_DATA")
    build(arguments, "lockstep_command")
    python = peer_python(arguments, "trl")
    print_table([HEADING, *(compare(arguments, python, each) for each in arguments.objectives)])
