"""examples/bert.cpp in PyTorch, with the model of `transformers`."""

import argparse
from pathlib import Path
from typing import Any

import torch
from replay import replay
from safetensors.torch import load_file
from torch import Tensor
from transformers import AutoModelForSequenceClassification


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("record", type=Path)
    parser.add_argument("threads", type=int)
    parser.add_argument("--model", required=True)
    parser.add_argument("--dropout-percent", type=int, required=True)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)

    dropout = arguments.dropout_percent / 100
    model: Any = AutoModelForSequenceClassification.from_pretrained(
        arguments.model, hidden_dropout_prob=dropout, attention_probs_dropout_prob=dropout
    )
    model.classifier.load_state_dict(load_file(arguments.record / "start.safetensors"))
    model.train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-5, weight_decay=0.01, fused=True)

    def loss_of(ids: Tensor, labels: Tensor) -> Tensor:
        loss: Tensor = model(ids.clamp(min=0), attention_mask=ids >= 0, labels=labels).loss
        return loss

    def update() -> None:
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1, foreach=True)
        optimizer.step()
        optimizer.zero_grad()

    replay(arguments.record, loss_of, update)


if __name__ == "__main__":
    main()
