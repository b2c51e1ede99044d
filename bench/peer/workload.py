"""The model, data and optimizer of a Lockstep run, in PyTorch."""

import time
from collections.abc import Callable
from pathlib import Path

import torch
import yaml
from gpt2 import GPT2
from torch import Tensor

# Trains on tokens and their targets.
Step = Callable[[Tensor, Tensor], None]


def read_characters(paths: str | list[str]) -> tuple[Tensor, int]:
    text = "".join(
        Path(path).read_text() for path in ([paths] if isinstance(paths, str) else paths)
    )
    numbers = {character: number for number, character in enumerate(sorted(set(text)))}
    return torch.tensor([numbers[character] for character in text]), len(numbers)


class Workload:
    def __init__(self, config_file: Path) -> None:
        self.config = config = yaml.safe_load(config_file.read_text())
        if (config["model"]["type"], config["precision"], config["optimizer"]["type"]) != (
            "gpt2",
            "fp32",
            "adamw",
        ):
            raise SystemExit(
                "the peer trains only model.type=gpt2 with precision=fp32 and optimizer.type=adamw"
            )
        torch.manual_seed(config["seed"])
        self.text, characters = read_characters(config["data"]["train"])
        self.sizes = {
            key: config["model"][key] for key in ["layers", "width", "ff_width", "context", "vocab"]
        }
        if self.sizes["vocab"] == "auto":
            self.sizes["vocab"] = characters
        self.model = GPT2(heads=config["model"]["heads"], **self.sizes)
        self.batch: int = config["batch"]["global"]
        self.clip = float(config["optimizer"]["clip"])

    def make_optimizer(self) -> torch.optim.Optimizer:
        rule = self.config["optimizer"]
        return torch.optim.AdamW(
            self.model.decay_groups(),
            lr=float(rule["lr"]),
            betas=tuple(rule["betas"]),
            weight_decay=float(rule["weight_decay"]),
            fused=True,
        )

    def plain_step(self, loss_of: Callable[..., Tensor]) -> Step:
        optimizer = self.make_optimizer()

        def step(tokens: Tensor, targets: Tensor) -> None:
            torch.autograd.backward(loss_of(tokens, targets))
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.clip, foreach=True)
            optimizer.step()
            optimizer.zero_grad()

        return step

    def measure(self, step: Step, ranks: int = 1) -> list[float]:
        """Each step's tokens/s, over all ranks."""
        context = self.sizes["context"]
        windows = self.text.unfold(0, context + 1, 1)
        rates = []
        for _ in range(self.config["steps"]):
            start = time.perf_counter()
            samples = windows[torch.randint(len(windows), (self.batch // ranks,))]
            step(samples[:, :-1], samples[:, 1:])
            rates.append(self.batch * context / (time.perf_counter() - start))
        return rates
