"""Fine-tuning a dense model, a mixture of experts and Qwen3.5, beside transformers and PEFT."""

import argparse
import json
import tempfile

from harness import ROOT, BenchmarkError, build, execute, peer_python, print_table

from commands.finetune import HEADING, METHODS, compare
from commands.train import add_workload_arguments

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
COMMON = {
    "vocab_size": 49152,
    "hidden_size": 1024,
    "num_hidden_layers": 4,
    "tie_word_embeddings": True,
}
QWEN3 = {"num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 128}
# The first and the last have the widths of Qwen3-0.6B and Qwen3.5-0.8B.
MODELS: dict[str, dict[str, int]] = {
    "qwen3": QWEN3 | {"intermediate_size": 3072},
    "qwen3_moe": QWEN3
    | {"num_experts": 16, "num_experts_per_tok": 4, "moe_intermediate_size": 384},
    "qwen3_5_text": {
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "head_dim": 256,
        "intermediate_size": 3584,
        "linear_num_value_heads": 16,
    },
}
WORKLOAD = ["model.context=1024", "batch.global=1", "batch.micro=1"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=["full"])
    add_workload_arguments(parser)
    parser.set_defaults(steps=3)


def run(arguments: argparse.Namespace) -> None:
    if arguments.data is None:
        raise BenchmarkError("give a text file with --data, or set LOCKSTEP_TEST_DATA")
    build(arguments, "lockstep_command")
    python = peer_python(arguments, "transformers", "peft")
    rows = [["Model", *HEADING]]
    with tempfile.TemporaryDirectory() as folder:
        configs = [COMMON | MODELS[name] | {"model_type": name} for name in arguments.models]
        script = ROOT / "bench/peer/random_model.py"
        execute([python, script, json.dumps(configs), TOKENIZER, folder])
        for name in arguments.models:
            settings = [f"model.from={folder}/{name}", *WORKLOAD]
            rows += [
                [name, *compare(arguments, python, each, settings)] for each in arguments.methods
            ]
    print_table(rows)
