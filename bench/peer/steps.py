"""Times training steps, and prints them as bench/steps.hpp does."""

import json
import time
from collections.abc import Callable

import torch


def time_steps(
    steps: int, optimizer: torch.optim.Optimizer, loss_of: Callable[[], torch.Tensor]
) -> None:
    seconds = []
    for _ in range(steps):
        start = time.perf_counter()
        loss = loss_of()
        torch.autograd.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.perf_counter() - start)
    print(
        json.dumps(
            {"seconds": seconds, "loss": loss.item(), "version": torch.__version__.split("+")[0]}
        )
    )
