"""Training speed and memory of this build beside another, such as that of an earlier commit."""

import argparse
import statistics
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from harness import build, print_table, progress, ratio_with_quartiles
from trainers import Trainer

from commands.train import STEPS, STEPS_IN_A_TURN, add_workload_arguments, lockstep_command


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("other", type=Path, help="the other build's folder")
    parser.add_argument("shapes", nargs="*", default=list(STEPS), help="as for `train`")
    add_workload_arguments(parser)
    parser.set_defaults(rounds=15)


def compare(arguments: argparse.Namespace, shape: str) -> list[str]:
    steps = arguments.steps or STEPS_IN_A_TURN.get(shape, 2)
    ours: list[float] = []
    theirs: list[float] = []
    with ExitStack() as stack:
        trainers = []
        for build_folder in (arguments.build, arguments.other):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "run"
            _, *words = lockstep_command(arguments, shape, folder, ["steps=1000000"], 1)
            trainer = Trainer([build_folder / "bin" / "lockstep", *words], folder / "metrics.jsonl")
            trainers.append(stack.enter_context(closing(trainer)))
            trainer.take_turn(steps)  # warm-up
        for number in range(1, arguments.rounds + 1):
            for trainer, rates in zip(trainers, (ours, theirs), strict=True):
                rates.append(trainer.take_turn(steps))
            progress(f"{shape}, round {number}: {ours[-1]:,.0f} and {theirs[-1]:,.0f} tokens/s")
        resident = [f"{trainer.peak_resident_mib():,.0f}" for trainer in trainers]
    speeds = [f"{statistics.median(rates):,.0f}" for rates in (ours, theirs)]
    return [shape, *speeds, ratio_with_quartiles(ours, theirs), " / ".join(resident)]


def run(arguments: argparse.Namespace) -> None:
    build(arguments, "lockstep_command")
    heading = ["Shape", "Tokens/s", "The other's", "Ratio (quartiles)", "Peak resident MiB"]
    print_table([heading, *(compare(arguments, shape) for shape in arguments.shapes)])
