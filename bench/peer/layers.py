"""Usage: layers.py THREADS STEPS

The layers of bench/layers.cpp in PyTorch, with a line of JSON for each."""

import json
import sys
import time
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def main(threads: str, steps: str) -> None:
    torch.set_num_threads(int(threads))

    def measure(name: str, shape: Sequence[int], layer: Callable[[Tensor], Tensor]) -> None:
        x = torch.randn(*shape, requires_grad=True)
        seed = torch.randn_like(layer(x))
        seconds = []
        for _ in range(int(steps)):
            start = time.perf_counter()
            torch.autograd.backward(layer(x), seed)
            x.grad = None
            seconds.append(time.perf_counter() - start)
        print(json.dumps({"name": name, "shape": shape, "seconds": seconds}))

    lstm, gru = nn.LSTM(256, 256), nn.GRU(256, 256)
    measure("LSTM", [64, 32, 256], lambda x: lstm(x)[0])
    measure("GRU", [64, 32, 256], lambda x: gru(x)[0])
    encoder = nn.TransformerEncoderLayer(256, 4, 1024, 0, batch_first=True)
    mask = torch.arange(256) >= torch.arange(1, 9)[:, None] * 32
    measure("Encoder layer, 44% padding", [8, 256, 256], lambda x: encoder(x, None, mask))
    measure("Conv1d, 5 taps", [16, 128, 256], nn.Conv1d(128, 128, 5, padding=2))
    measure("GroupNorm", [16, 64, 32, 32], nn.GroupNorm(8, 64))
    measure("interpolate, bilinear", [16, 64, 16, 16], nn.Upsample(None, 2, "bilinear"))
    grid = torch.rand(16, 32, 32, 2) * 2 - 1
    measure("grid_sample", [16, 16, 32, 32], lambda x: F.grid_sample(x, grid, align_corners=False))
    measure("einsum of scores", [16, 128, 4, 64], lambda x: torch.einsum("bqhd,bkhd->bhqk", x, x))
    rows, columns = torch.randint(64, [4096]), torch.randint(128, [4096])
    measure("Two index tensors", [64, 128, 128], lambda x: x[rows, columns])


if __name__ == "__main__":
    main(*sys.argv[1:])
