"""Repeats a fine-tuning run in transformers and PEFT, and prints each step's tokens/s as JSON."""

import argparse
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
import yaml
from torch import Tensor

# Enough for the batches, and little enough to add nothing to the peak memory.
CHARACTERS = 100_000
IGNORED = -100

Batch = dict[str, Tensor]


def load_model(settings: dict[str, Any]) -> Any:
    model = transformers.AutoModelForCausalLM.from_pretrained(
        settings["from"], dtype=torch.float32, attn_implementation="sdpa"
    )
    lora = settings["lora"]
    if lora["rank"] > 0:
        targets = [lora["targets"]] if isinstance(lora["targets"], str) else lora["targets"]
        options = peft.LoraConfig(
            r=lora["rank"],
            lora_alpha=2 * lora["rank"] if lora["alpha"] == "auto" else lora["alpha"],
            target_modules="all-linear" if targets == ["all"] else targets,
        )
        model = peft.get_peft_model(model, options)
    return model.eval()  # which only turns dropout off, as it is in the run


def text_batches(config: dict[str, Any]) -> Iterator[Batch]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(config["model"]["from"])
    text = Path(config["data"]["train"]).read_text()[:CHARACTERS]
    windows = torch.tensor(tokenizer(text).input_ids).unfold(0, config["model"]["context"], 1)
    while True:
        tokens = windows[torch.randint(len(windows), (config["batch"]["micro"],))]
        yield {"input_ids": tokens, "labels": tokens}


def packed_batches(config: dict[str, Any], file: Path) -> Iterator[Batch]:
    """Each row goes into the first sample with room. Positions that start anew keep rows apart."""
    context = config["model"]["context"]
    samples: list[list[tuple[int, int, int]]] = []
    for row in json.loads(file.read_text())["rows"]:
        pairs = list(zip(row["ids"], row["targets"], strict=True))[:context]
        sample = next((each for each in samples if len(each) + len(pairs) <= context), None)
        if sample is None:
            samples.append(sample := [])
        sample += [(id, id if wanted else IGNORED, at) for at, (id, wanted) in enumerate(pairs)]
    table = torch.tensor(
        [each + [(0, IGNORED, at) for at in range(context - len(each))] for each in samples]
    )
    while True:
        chosen = table[torch.randint(len(table), (config["batch"]["micro"],))]
        tokens, labels, positions = chosen.permute(2, 0, 1).contiguous()
        yield {"input_ids": tokens, "labels": labels, "position_ids": positions}


def flops_per_token(model: Any, target_share: float) -> float:
    """Of the weights' products that are needed: the output layer's for targets alone."""
    head = model.get_output_embeddings()
    return float(
        sum(
            layer.weight.numel()
            * (6 if layer.weight.requires_grad else 4)
            * (target_share if layer is head else 1)
            for layer in model.modules()
            if isinstance(layer, torch.nn.Linear)
        )
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path, help="the config.yaml of a run folder")
    parser.add_argument("--rows", type=Path, help="from `lockstep tokenize --json`, to be packed")
    parser.add_argument("--precision", help="in place of the run's")
    arguments = parser.parse_args()
    config = yaml.safe_load(arguments.config.read_text())
    precision = arguments.precision or config["precision"]
    if precision not in ("fp32", "bf16") or config["optimizer"]["type"] != "adamw":
        raise SystemExit("the peer trains only in fp32 or bf16, with optimizer.type=adamw")
    torch.manual_seed(config["seed"])
    model = load_model(config["model"])
    batches = packed_batches(config, arguments.rows) if arguments.rows else text_batches(config)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, float(config["optimizer"]["lr"]), fused=True)

    rates = []
    tokens = config["batch"]["global"] * config["model"]["context"]
    micro_batches = config["batch"]["global"] // config["batch"]["micro"]
    targets = 0
    for _ in range(config["steps"]):
        start = time.perf_counter()
        for _ in range(micro_batches):
            batch = next(batches)
            with torch.autocast("cpu", torch.bfloat16, precision == "bf16"):
                loss = model(**batch, use_cache=False).loss
            (loss / micro_batches).backward()
            targets += int((batch["labels"] != IGNORED).sum())
        torch.nn.utils.clip_grad_norm_(trained, float(config["optimizer"]["clip"]), foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        rates.append(tokens / (time.perf_counter() - start))
    work = flops_per_token(model, targets / (tokens * config["steps"]))
    version = f"{transformers.__version__}, {precision}"
    print(json.dumps({"rates": rates, "flops_per_token": work, "version": version}))


if __name__ == "__main__":
    main()
