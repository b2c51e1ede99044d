"""Repeats in PyTorch the steps that an example kept with --record (examples/record.hpp)."""

import json
import time
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor


def replay(folder: Path, loss_of: Callable[..., Tensor], update: Callable[[], None]) -> None:
    """Calls loss_of with each micro-batch's inputs by name, and prints seconds and losses."""
    steps: dict[int, dict[int, dict[str, Tensor]]] = {}
    for key, values in load_file(folder / "inputs.safetensors").items():
        step, micro, name = key.split("-")
        steps.setdefault(int(step), {}).setdefault(int(micro), {})[name] = values.clone()
    seconds, losses = [], []
    for _, micro_batches in sorted(steps.items()):
        start = time.perf_counter()
        total = 0.0
        for _, inputs in sorted(micro_batches.items()):
            loss = loss_of(**inputs) / len(micro_batches)
            torch.autograd.backward(loss)
            total += loss.item()
        update()
        seconds.append(time.perf_counter() - start)
        losses.append(total)
    version = torch.__version__.split("+")[0]
    print(json.dumps({"seconds": seconds, "losses": losses, "version": version}))
