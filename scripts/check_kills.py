#!/usr/bin/env python3
"""Kills and stalls ranks at random moments. Each job must end, with the bits of one rank."""

import argparse
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CONFIG = """
steps: 60
device: cpu
model: {layers: 2, heads: 2, width: 32, context: 16, dropout: 0.1}
data: {train: text.txt, tokenizer: chars, validation: 0.01, cache: none}
batch: {global: 10, micro: 2}
optimizer: {lr: 1e-2, clip: 0.1}
eval: {every: 7}
"""
HANG_SECONDS = 120


def children(parent: int) -> list[int]:
    with suppress(OSError):
        return [
            int(word) for word in Path(f"/proc/{parent}/task/{parent}/children").read_text().split()
        ]
    return []


def ranks_of(starter: int) -> list[int]:
    return [rank for launcher in children(starter) for rank in children(launcher)]


def bits_of(run: Path) -> list[object]:
    steps = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    for step in steps:
        del step["tokens_per_s"]
    return [*steps, json.loads((run / "summary.json").read_text())["weights_hash"]]


def draw_layout(dice: random.Random) -> list[str]:
    return [
        f"--ranks={dice.choice([1, 2, 2, 3])}",
        f"zero.stage={dice.randrange(4)}",
        f"zero.offload_optimizer={dice.choice(['none', 'disk'])}",
        f"checkpoint.every={dice.choice([1, 1, 3])}",
        f"checkpoint.keep={dice.choice([1, 2])}",
        f"checkpoint.background={dice.choice(['true', 'false'])}",
        "threads=1",
        "restarts=1000",
        "timeout=1",
    ]


class Job:
    """One start of the command, which may restart its ranks many times."""

    def __init__(self, program: Path, folder: Path, dice: random.Random) -> None:
        self.folder, self.dice = folder, dice
        self.command = [
            str(program),
            "train",
            "run.yaml",
            "--out=run",
            "--resume",
            *draw_layout(dice),
        ]
        with (folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                self.command,
                cwd=folder,
                stdout=log,
                stderr=log,
                env=os.environ
                | {"TMPDIR": str(folder), "OMPI_MCA_btl_vader_backing_directory": str(folder)},
            )
        self.deadline = time.monotonic() + HANG_SECONDS

    def said(self) -> str:
        return (self.folder / "log").read_text()

    def goes_on(self) -> bool:
        time.sleep(0.004)
        if time.monotonic() > self.deadline:
            self.process.kill()
            sys.exit(f"A hang: {' '.join(self.command)}\n{self.said()}")
        return self.process.poll() is None

    def disturb(self, counts: Counter[str], total: int) -> None:
        """Hits each start of the ranks once, until the job ends."""
        start = 0
        while self.goes_on():
            said = self.said()
            if said.count("note: restart ") < start or counts["faults"] >= total:
                continue
            start = said.count("note: restart ")
            is_early = self.dice.random() < 0.1
            while not is_early and "run folder" not in self.said().split("note: restart ")[-1]:
                if not self.goes_on():
                    return
            time.sleep(self.dice.uniform(0, 0.3 if is_early else 0.12))
            if not (ranks := ranks_of(self.process.pid)):
                continue
            # A rank alone has nobody to notice its stall, and one that is starting gets 15 seconds.
            stalls = len(ranks) > 1 and not is_early and self.dice.random() < 0.3
            saves = any(self.folder.glob("run/checkpoints/*.partial"))
            with suppress(ProcessLookupError):
                os.kill(self.dice.choice(ranks), signal.SIGSTOP if stalls else signal.SIGKILL)
                counts.update(["faults", "stalls" if stalls else "kills"])
                counts.update(["during a save"] * saves + ["while starting"] * is_early)
                self.deadline = time.monotonic() + HANG_SECONDS
                start += 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--program", type=Path, default=ROOT / "build/bin/lockstep")
    arguments = parser.parse_args()
    program = arguments.program.resolve()
    dice = random.Random(arguments.seed)
    counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "run.yaml").write_text(CONFIG)
        (folder / "text.txt").write_text(" ".join(str(i * i) for i in range(3000)))
        subprocess.run(
            [program, "train", "run.yaml", "--out=alone"],
            cwd=folder,
            check=True,
            capture_output=True,
        )
        while counts["faults"] < arguments.faults:
            job = Job(program, folder, dice)
            job.disturb(counts, arguments.faults)
            # Two faults at one step look like a failure that repeats, and the user then resumes.
            if job.process.returncode == 3 and (
                "failed twice" in job.said() or "after the end" in job.said()
            ):
                counts["resumed by hand"] += 1
                continue
            if job.process.returncode != 0 or bits_of(folder / "run") != bits_of(folder / "alone"):
                sys.exit(f"Another result: {' '.join(job.command)}\n{job.said()}")
            counts["finished runs"] += 1
            shutil.rmtree(folder / "run")
    print("No hang and no other bits:", ", ".join(f"{n} {what}" for what, n in counts.items()))


if __name__ == "__main__":
    main()
