"""The cases of bench/ops.cpp in PyTorch."""

import argparse
import json
import time
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import dropout, gelu

Step = Callable[[Tensor, Tensor], Tensor]

CHAIN = 20
SECONDS_PER_CASE = 0.1
CASES: dict[str, Step] = {
    "x + w": lambda x, w: x + w,
    "x * w": lambda x, w: x * w,
    "x * 1.01": lambda x, _: x * 1.01,
    "tanh(x)": lambda x, _: x.tanh(),
    "relu(x)": lambda x, _: x.relu(),
    "gelu(x)": lambda x, _: gelu(x),
    "dropout(x)": lambda x, _: dropout(x, 0.1),
    "x - x.mean(0)": lambda x, _: x - x.mean(0),
    "x.t().contiguous()": lambda x, _: x.t().contiguous(),
}


def seconds_per_op(step: Step, side: int) -> float:
    x = (torch.rand(side, side) + 0.5).requires_grad_()
    weight = (torch.rand(side, side) + 0.5).requires_grad_()

    def time_chain() -> float:
        start = time.perf_counter()
        y = x
        for _ in range(CHAIN):
            y = step(y, weight)
        torch.autograd.backward(y.sum())
        del y
        return time.perf_counter() - start

    best = time_chain()
    end = time.perf_counter() + SECONDS_PER_CASE
    while time.perf_counter() < end:
        best = min(best, time_chain())
    return best / CHAIN


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("threads", type=int)
    parser.add_argument("side", type=int)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    seconds_per_op(CASES["x + w"], arguments.side)  # lets new threads settle
    cases = CASES | ({"matmul(x, w)": torch.matmul} if arguments.side <= 32 else {})
    print(json.dumps({name: seconds_per_op(step, arguments.side) for name, step in cases.items()}))


if __name__ == "__main__":
    main()
