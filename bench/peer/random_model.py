"""Saves models with random weights and a published tokenizer, for both sides to fine-tune."""

import argparse
import json

import torch
import transformers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", help="a JSON list of configs")
    parser.add_argument("tokenizer", help="a Hugging Face name")
    parser.add_argument("folder", help="it gets a folder for each model_type")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    for settings in json.loads(arguments.configs):
        folder = f"{arguments.folder}/{settings['model_type']}"
        config = transformers.AutoConfig.for_model(**settings)
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
        transformers.AutoTokenizer.from_pretrained(arguments.tokenizer).save_pretrained(folder)


if __name__ == "__main__":
    main()
