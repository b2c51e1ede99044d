"""Repeats a LoRA run on an nf4 base in PEFT and bitsandbytes, and prints each step's tokens/s."""

import argparse
import json
import time
from pathlib import Path

import peft
import torch
import transformers
import yaml


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path, help="the config.yaml of a run folder")
    config = yaml.safe_load(parser.parse_args().config.read_text())
    settings = config["model"]
    # In fp32, which PyTorch computes far faster than bf16 on a CPU without instructions for that.
    nf4 = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    model = transformers.AutoModelForCausalLM.from_pretrained(
        settings["from"], quantization_config=nf4, dtype=torch.float32, device_map="cpu"
    )
    model = peft.prepare_model_for_kbit_training(model, use_gradient_checkpointing=True)
    options = peft.LoraConfig(r=settings["lora"]["rank"], target_modules="all-linear")
    model = peft.get_peft_model(model, options).train()
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, fused=True)
    rates = []
    for _ in range(config["steps"]):
        start = time.perf_counter()
        shape = config["batch"]["global"], settings["context"]
        tokens = torch.randint(model.config.vocab_size, shape)
        model(tokens, labels=tokens, use_cache=False).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        rates.append(tokens.numel() / (time.perf_counter() - start))
    print(json.dumps(rates))


if __name__ == "__main__":
    main()
