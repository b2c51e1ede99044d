"""Repeats a run of DPO or GRPO in TRL, in fp32, and prints each step's seconds and loss as JSON."""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import datasets
import torch
import transformers
import trl


class Timer(transformers.TrainerCallback):
    def __init__(self) -> None:
        self.start = 0.0
        self.seconds: list[float] = []

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.start = time.perf_counter()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.seconds.append(time.perf_counter() - self.start)


def length(completions: list[str], **_: Any) -> list[float]:
    return [len(completion) for completion in completions]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path, help="as bench/commands/posttrain.py writes it")
    path = parser.parse_args().config
    config = json.loads(path.read_text())
    name, objective, batch = config["model"]["from"], config["objective"], config["batch"]["global"]
    lines = (path.parent / config["data"]["train"]).read_text().splitlines()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.eos_token
    timer = Timer()
    parts = {
        "train_dataset": datasets.Dataset.from_list([json.loads(line) for line in lines]),
        "processing_class": tokenizer,
        "callbacks": [timer],
    }
    # Recompute and bf16, which TRL turns on by default, would slow it here.
    settings = {
        "output_dir": str(path.parent / "trl"),
        "max_steps": config["steps"],
        "learning_rate": config["optimizer"]["lr"],
        "lr_scheduler_type": "constant",
        "gradient_checkpointing": False,
        "bf16": False,
        "use_cpu": True,
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": "none",
    }

    def load() -> Any:
        return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)

    if objective["type"] == "dpo":
        options = trl.DPOConfig(per_device_train_batch_size=batch, **settings)
        trainer = trl.DPOTrainer(load(), load(), options, **parts)
    else:
        options = trl.GRPOConfig(
            per_device_train_batch_size=batch * objective["group"],
            num_generations=objective["group"],
            max_completion_length=objective["max_new_tokens"],
            loss_type="grpo",
            **settings,
        )
        trainer = trl.GRPOTrainer(load(), length, options, **parts)
    trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    print(json.dumps({"seconds": timer.seconds, "losses": losses, "version": trl.__version__}))


if __name__ == "__main__":
    main()
