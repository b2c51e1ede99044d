"""Repeats a fine-tuning run in transformers and PEFT, and prints each step's tokens/s as JSON."""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
import yaml

# Enough for the batches, and little enough to add nothing to the peak memory.
CHARACTERS = 100_000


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path, help="the config.yaml of a run folder")
    config = yaml.safe_load(parser.parse_args().config.read_text())
    if (config["precision"], config["optimizer"]["type"]) != ("fp32", "adamw"):
        raise SystemExit("the peer trains only with precision=fp32 and optimizer.type=adamw")
    model = load_model(config["model"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(config["model"]["from"])
    text = Path(config["data"]["train"]).read_text()[:CHARACTERS]
    windows = torch.tensor(tokenizer(text).input_ids).unfold(0, config["model"]["context"], 1)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, float(config["optimizer"]["lr"]), fused=True)

    rates = []
    for _ in range(config["steps"]):
        start = time.perf_counter()
        batch = windows[torch.randint(len(windows), (config["batch"]["global"],))]
        micro_batches = batch.split(config["batch"]["micro"])
        for tokens in micro_batches:
            loss = model(tokens, labels=tokens, use_cache=False).loss
            (loss / len(micro_batches)).backward()
        torch.nn.utils.clip_grad_norm_(trained, float(config["optimizer"]["clip"]), foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        rates.append(batch.numel() / (time.perf_counter() - start))
    print(json.dumps({"rates": rates, "version": transformers.__version__}))


if __name__ == "__main__":
    main()
