"""The example that fine-tunes BERT, beside `transformers`: speed, and losses without dropout."""

import argparse
import random
import tempfile

from harness import positive
from twins import compare_with_twin

WORDS = ["the", "film", "story", "was", "and", "with", "its", "cast", "quite", "scenes", "a", "in"]
VERDICTS = [["dull", "clumsy", "awful"], ["superb", "wonderful", "moving"]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", default="google-bert/bert-base-uncased")
    parser.add_argument("--steps", type=positive, default=5, help="timed ones in each run")
    parser.add_argument("--dropout-percent", type=int, default=10, help="at 0, the losses agree")


def run(arguments: argparse.Namespace) -> None:
    draw = random.Random(0)
    both = ["--model", arguments.model, "--dropout-percent", arguments.dropout_percent]
    with tempfile.NamedTemporaryFile("w", suffix=".tsv") as data:
        for row in range(80):
            words = draw.choices(WORDS + VERDICTS[row % 2], k=draw.randint(14, 62))
            print(row % 2, " ".join(words), sep="\t", file=data, flush=True)
        flags = [*both, "--steps", arguments.steps + 1, "--data", data.name]
        compare_with_twin(arguments, "bert", flags, {"PyTorch": both})
