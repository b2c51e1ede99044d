"""Checks published tokenizers and chat templates id for id against Hugging Face's, and times
both sides on one thread."""

import argparse
import json
import tempfile
import time
from pathlib import Path
from typing import Any

from harness import ROOT, BenchmarkError, build, execute, peer_python, print_table, progress

from commands.train import shared_text

MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
ONE_THREAD = {"TOKENIZERS_PARALLELISM": "false", "RAYON_NUM_THREADS": 1, "LOCKSTEP_THREADS": 1}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, default=shared_text(), help="a long UTF-8 text")
    parser.add_argument("--models", nargs="+", default=MODELS, help="names or folders")


def require_equal(what: str, own: list[int], peer: list[int]) -> None:
    if own == peer:
        return
    pairs = enumerate(zip(own, peer, strict=False))
    at = next((i for i, (a, b) in pairs if a != b), min(len(own), len(peer)))
    raise BenchmarkError(
        f"{what}: from token {at} on, Lockstep has {own[at : at + 8]}, the peer {peer[at : at + 8]}"
    )


def measure(arguments: argparse.Namespace, model: str, scratch: Path) -> list[str]:
    script = ROOT / "bench" / "peer" / "tokenizer.py"
    python = peer_python(arguments, "transformers", "jinja2")
    command = [python, script, model, arguments.data, scratch, arguments.rounds]
    peer = json.loads(execute(command, ONE_THREAD).output)
    tokenize = [arguments.build / "bin" / "lockstep", "tokenize", peer["folder"]]

    def own(file: Path) -> Any:
        return json.loads(execute([*tokenize, file, "--json"]).output)

    require_equal(f"{model} on {arguments.data}", own(arguments.data)["ids"], peer["text"])
    require_equal(f"{model} on odd text", own(scratch / "odd.txt")["ids"], peer["odd"])
    if peer["chats"]:
        for row, ids in zip(own(scratch / "chats.jsonl")["rows"], peer["chats"], strict=True):
            require_equal(f"{model} on a chat", row["ids"], ids)

    seconds = []
    for _ in range(arguments.rounds):
        start = time.perf_counter()
        execute([*tokenize, arguments.data, "--out", scratch / "text.bin"], ONE_THREAD)
        seconds.append(time.perf_counter() - start)
    counts = [len(peer["text"]), len(peer["odd"]), len(peer["chats"])]
    times = [min(seconds), peer["load_seconds"], peer["encode_seconds"]]
    return [f"`{model}`", *(f"{count:,}" for count in counts), *(f"{t * 1e3:.0f}" for t in times)]


def run(arguments: argparse.Namespace) -> None:
    if arguments.data is None:
        raise BenchmarkError("give --data, or set LOCKSTEP_TEST_DATA")
    build(arguments, "lockstep_command")
    equal = ["Equal ids, text", "Equal ids, odd text", "Equal chats"]
    rows = [["Model", *equal, "Lockstep in all, ms", "Peer loading, ms", "Peer encoding, ms"]]
    for model in arguments.models:
        progress(model)
        with tempfile.TemporaryDirectory() as scratch:
            rows.append(measure(arguments, model, Path(scratch)))
    print_table(rows)
