"""Times apply_chat_template on the first rows of a file, in batches, as a data set's map would."""

import argparse
import itertools
import json
import time
from pathlib import Path

import transformers

BATCHES, ROWS = 20, 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokenizer")
    parser.add_argument("file", type=Path)
    arguments = parser.parse_args()
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.tokenizer)
    start, rows = time.perf_counter(), 0
    with arguments.file.open() as lines:
        for _ in range(BATCHES):
            chats = [json.loads(line)["messages"] for line in itertools.islice(lines, ROWS)]
            rows += len(tokenizer.apply_chat_template(chats)["input_ids"]) if chats else 0
    rate = rows / (time.perf_counter() - start)
    print(
        f"transformers {transformers.__version__}: {rate:,.0f} rows/s, without targets or packing"
    )


if __name__ == "__main__":
    main()
