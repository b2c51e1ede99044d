"""Lets programs that time training steps (see steps.hpp) take turns."""

import json
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from harness import execute, progress


@dataclass(frozen=True)
class Turn:
    seconds: float
    resident_mib: float
    report: dict[str, Any]


def take_turn(command: Sequence[object]) -> Turn:
    """Its time is the median step, after a quarter of the steps as warm-up."""
    finished = execute(command)
    report = json.loads(finished.output)
    steady = report["seconds"][len(report["seconds"]) // 4 :]
    return Turn(statistics.median(steady), finished.peak_resident_mib, report)


def fastest_turns(commands: Mapping[str, Sequence[object]], rounds: int) -> dict[str, Turn]:
    turns: dict[str, list[Turn]] = {side: [] for side in commands}
    for number in range(1, rounds + 1):
        for side, command in commands.items():
            turns[side].append(take_turn(command))
            progress(f"round {number}, {side}: {turns[side][-1].seconds * 1000:.1f} ms a step")
    return {side: min(taken, key=lambda turn: turn.seconds) for side, taken in turns.items()}
