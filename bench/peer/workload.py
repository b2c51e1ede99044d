"""The model, data and optimizer of a Lockstep run, in PyTorch."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import yaml
from gpt2 import GPT2, decay_groups
from llama import Llama
from torch import Tensor, nn

# Trains on tokens and their targets.
Step = Callable[[Tensor, Tensor], None]


def read_characters(paths: str | list[str]) -> tuple[Tensor, int]:
    text = "".join(
        Path(path).read_text() for path in ([paths] if isinstance(paths, str) else paths)
    )
    numbers = {character: number for number, character in enumerate(sorted(set(text)))}
    return torch.tensor([numbers[character] for character in text]), len(numbers)


def make_model(shape: dict[str, Any], sizes: dict[str, int]) -> nn.Module:
    if shape["type"] == "gpt2":
        return GPT2(heads=shape["heads"], **sizes)
    if shape["type"] == "llama":
        return Llama(heads=shape["heads"], kv_heads=shape["kv_heads"], **sizes)
    raise SystemExit("the peer has only model.type=gpt2 and llama")


class Workload:
    def __init__(self, config_file: Path) -> None:
        self.config = config = yaml.safe_load(config_file.read_text())
        if config["precision"] not in ("fp32", "bf16") or config["optimizer"]["type"] != "adamw":
            raise SystemExit("the peer trains only in fp32 or bf16, with optimizer.type=adamw")
        torch.manual_seed(config["seed"])
        self.text, characters = read_characters(config["data"]["train"])
        self.sizes = {
            key: config["model"][key] for key in ["layers", "width", "ff_width", "context", "vocab"]
        }
        if self.sizes["vocab"] == "auto":
            self.sizes["vocab"] = characters
        self.model = make_model(config["model"], self.sizes)
        self.batch: int = config["batch"]["global"]
        self.clip = float(config["optimizer"]["clip"])

    def make_optimizer(self) -> torch.optim.Optimizer:
        rule = self.config["optimizer"]
        return torch.optim.AdamW(
            decay_groups(self.model),
            lr=float(rule["lr"]),
            betas=tuple(rule["betas"]),
            weight_decay=float(rule["weight_decay"]),
            fused=True,
        )

    def plain_step(self, loss_of: Callable[..., Tensor]) -> Step:
        optimizer = self.make_optimizer()

        def step(tokens: Tensor, targets: Tensor) -> None:
            with torch.autocast("cpu", torch.bfloat16, self.config["precision"] == "bf16"):
                loss = loss_of(tokens, targets)
            torch.autograd.backward(loss)
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.clip, foreach=True)
            optimizer.step()
            optimizer.zero_grad()

        return step

    def measure(self, step: Step, ranks: int = 1) -> Iterator[float]:
        """Each step's tokens/s, over all ranks."""
        context = self.sizes["context"]
        windows = self.text.unfold(0, context + 1, 1)
        for _ in range(self.config["steps"]):
            start = time.perf_counter()
            samples = windows[torch.randint(len(windows), (self.batch // ranks,))]
            step(samples[:, :-1], samples[:, 1:])
            yield self.batch * context / (time.perf_counter() - start)
