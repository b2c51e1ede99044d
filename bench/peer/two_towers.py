"""examples/two_towers.cpp in PyTorch, from the weights and the data that it has saved."""

import argparse
import json
import time

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

PAIRS = 16384


def mlp(inputs: int, width: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, width),
        nn.SiLU(),
        nn.Linear(width, width),
        nn.SiLU(),
        nn.Linear(width, 128),
    )


class TwoTowers(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.words = nn.Embedding(512, width)
        self.text = mlp(width, width)
        self.item = mlp(256, width)
        self.log_scale = nn.Parameter(torch.zeros(()))

    def forward(self, captions: Tensor, features: Tensor) -> Tensor:
        text = nn.functional.normalize(self.text(self.words(captions).mean(1)))
        item = nn.functional.normalize(self.item(features))
        logits = (text * self.log_scale.exp()) @ item.t()
        own = torch.arange(len(logits))
        return (cross_entropy(logits, own) + cross_entropy(logits.t(), own)) / 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("start")
    for name in ["threads", "steps", "batch", "width"]:
        parser.add_argument(name, type=int)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    start = load_file(arguments.start)
    captions, features = start.pop("captions"), start.pop("features")
    model = TwoTowers(arguments.width)
    model.load_state_dict(start)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3, fused=True)
    losses, seconds = [], []
    for step in range(arguments.steps):
        began = time.perf_counter()
        first = step * arguments.batch % PAIRS
        rows = slice(first, first + arguments.batch)
        loss = model(captions[rows], features[rows])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.perf_counter() - began)
        losses.append(loss.item())
    version = torch.__version__.split("+")[0]
    print(json.dumps({"losses": losses, "seconds": seconds, "version": version}))


if __name__ == "__main__":
    main()
