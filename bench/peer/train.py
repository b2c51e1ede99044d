"""Repeats a Lockstep run's work in PyTorch, and prints each step's tokens/s as JSON."""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path

import torch
import yaml
from gpt2 import GPT2


def read_characters(paths: str | list[str]) -> tuple[torch.Tensor, int]:
    text = "".join(
        Path(path).read_text() for path in ([paths] if isinstance(paths, str) else paths)
    )
    numbers = {character: number for number, character in enumerate(sorted(set(text)))}
    return torch.tensor([numbers[character] for character in text]), len(numbers)


def flops_per_token(layers: int, width: int, ff_width: int, context: int, vocab: int) -> int:
    """Forward and backward; of attention, only the causal half."""
    return 6 * width * (layers * (4 * width + 2 * ff_width + context) + vocab)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path, help="the config.yaml of a run folder")
    parser.add_argument("mode", choices=["eager", "compiled"])
    arguments = parser.parse_args()
    config = yaml.safe_load(arguments.config.read_text())
    if (config["model"]["type"], config["precision"], config["optimizer"]["type"]) != (
        "gpt2",
        "fp32",
        "adamw",
    ):
        parser.error(
            "the peer trains only model.type=gpt2 with precision=fp32 and optimizer.type=adamw"
        )

    torch.manual_seed(config["seed"])
    text, characters = read_characters(config["data"]["train"])
    sizes = {
        key: config["model"][key] for key in ["layers", "width", "ff_width", "context", "vocab"]
    }
    if sizes["vocab"] == "auto":
        sizes["vocab"] = characters
    model = GPT2(heads=config["model"]["heads"], **sizes)
    loss_of: Callable[..., torch.Tensor] = (
        torch.compile(model) if arguments.mode == "compiled" else model
    )
    rule = config["optimizer"]
    optimizer = torch.optim.AdamW(
        model.decay_groups(),
        lr=float(rule["lr"]),
        betas=tuple(rule["betas"]),
        weight_decay=float(rule["weight_decay"]),
        fused=True,
    )

    batch, context = config["batch"]["global"], sizes["context"]
    windows = text.unfold(0, context + 1, 1)
    rates = []
    for _ in range(config["steps"]):
        start = time.perf_counter()
        samples = windows[torch.randint(len(windows), (batch,))]
        torch.autograd.backward(loss_of(samples[:, :-1], samples[:, 1:]))
        torch.nn.utils.clip_grad_norm_(model.parameters(), float(rule["clip"]), foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        rates.append(batch * context / (time.perf_counter() - start))
    version = torch.__version__.split("+")[0]
    print(
        json.dumps(
            {"rates": rates, "flops_per_token": flops_per_token(**sizes), "version": version}
        )
    )


if __name__ == "__main__":
    main()
