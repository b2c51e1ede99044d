"""Saves a model with random weights and a published tokenizer, for both sides to fine-tune."""

import argparse
import json

import torch
import transformers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", help="config.json, as text")
    parser.add_argument("tokenizer", help="a Hugging Face name")
    parser.add_argument("folder")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**json.loads(arguments.config))
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(arguments.folder)
    transformers.AutoTokenizer.from_pretrained(arguments.tokenizer).save_pretrained(arguments.folder)


if __name__ == "__main__":
    main()
