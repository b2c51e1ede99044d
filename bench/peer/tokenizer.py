"""Usage: tokenizer.py MODEL TEXT SCRATCH ROUNDS

Writes odd.txt and chats.jsonl into SCRATCH, and prints as JSON the ids that Hugging Face's
libraries give for them and for TEXT, with the best time of `tokenizers`."""

import json
import random
import sys
import time
import unicodedata
from pathlib import Path

from huggingface_hub import snapshot_download
from tokenizers import Tokenizer
from transformers import AutoTokenizer

PIECES = [
    *[" ", " ", "  ", "\n", "\n\n", "\t", "\x0b", "\x0c", "\x1c", "\x85", "\xa0", "\u180e"],
    *["\u2009", "\u200b", "\u2028", "\u3000", "'s", "'LL", "'\u017f", "the", " The", "7", "2048"],
    *["caf\u00e9", "e\u0301", "привет", "你好", "한국어", "مرحبا", "१२३", "\u00bd", "...", "\x04"],
    *["\U0001f469\u200d\U0001f467", "\U0001f1f3\U0001f1f4", "\u2764\ufe0f"],
]


def odd_text(draw: random.Random, special: list[str]) -> str:
    """Every character that this Python knows, apart from NUL and CR, between odd pieces."""
    characters = [
        chr(code)
        for code in range(1, sys.maxunicode + 1)
        if unicodedata.category(chr(code)) not in ("Cn", "Cs", "Co") and chr(code) != "\r"
    ]
    return "".join(draw.choice(PIECES + special) + character for character in characters)


def odd_chat(draw: random.Random) -> list[dict[str, str]]:
    roles = ["system"] * draw.randrange(2) + ["user", "assistant"] * draw.randint(1, 3)
    return [
        {"role": role, "content": "".join(draw.choices(PIECES, k=draw.randrange(12)))}
        for role in roles
    ]


def main(model: str, text_file: str, scratch: str, rounds: str) -> None:
    files = ["config.json", "tokenizer*.json", "special_tokens_map.json", "chat_template.jinja"]
    folder = model if Path(model).is_dir() else snapshot_download(model, allow_patterns=files)
    text = Path(text_file).read_text(encoding="utf-8-sig")
    # transformers rebuilds some stages of tokenizer.json, and Lockstep follows it.
    wrapper = AutoTokenizer.from_pretrained(folder)
    rebuilt = wrapper.backend_tokenizer.to_str()
    loads, encodings = [], []
    for _ in range(int(rounds)):
        start = time.perf_counter()
        tokenizer = Tokenizer.from_str(rebuilt)
        loaded = time.perf_counter()
        (encoded,) = tokenizer.encode_batch_fast([text])  # without offsets, which we lack too
        loads.append(loaded - start)
        encodings.append(time.perf_counter() - loaded)

    draw = random.Random(0)
    added = [token.content for token in tokenizer.get_added_tokens_decoder().values()]
    odd = odd_text(draw, added[:2])
    Path(scratch, "odd.txt").write_text(odd, encoding="utf-8")

    chats = [odd_chat(draw) for _ in range(200 if wrapper.chat_template else 0)]
    rows = "".join(json.dumps({"messages": chat}) + "\n" for chat in chats)
    Path(scratch, "chats.jsonl").write_text(rows)
    rendered = [wrapper.apply_chat_template(chat, tokenize=False) for chat in chats]
    report = {
        "folder": folder,
        "text": encoded.ids,
        "odd": tokenizer.encode(odd).ids,
        "chats": [tokenizer.encode(chat, add_special_tokens=False).ids for chat in rendered],
        "load_seconds": min(loads),
        "encode_seconds": min(encodings),
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
