"""Preparing chats, afresh and from the token cache, at two sizes and beside transformers."""

import argparse
import itertools
import json
import tempfile
import time
from pathlib import Path

from harness import ROOT, BenchmarkError, build, execute, peer_python, print_table, progress

from commands.train import shared_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, default=shared_text(), help="a long UTF-8 text")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--megabytes", type=int, nargs="+", default=[22, 220])


def write_chats(text: str, file: Path, megabytes: int) -> int:
    """Each paragraph answers the one before. Returns the count of rows."""
    pairs = itertools.cycle(itertools.pairwise(text.split("\n\n")))
    rows, left = 0, megabytes * 10**6
    with file.open("w") as output:
        while left > 0:
            question, answer = next(pairs)
            user = {"role": "user", "content": f"{rows} {question}"}
            left -= output.write(
                json.dumps({"messages": [user, {"role": "assistant", "content": answer}]}) + "\n"
            )
            rows += 1
    return rows


def run(arguments: argparse.Namespace) -> None:
    if arguments.data is None:
        raise BenchmarkError("give --data, or set LOCKSTEP_TEST_DATA")
    build(arguments, "lockstep_command")
    table = [["Rows", "MB", "Afresh, s", "Rows/s", "Peak resident MiB", "From the cache, s"]]
    peer = ""
    for megabytes in arguments.megabytes:
        progress(f"{megabytes} MB")
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch) / "chats.jsonl"
            rows = write_chats(arguments.data.read_text(), file, megabytes)
            command = [
                arguments.build / "bin" / "lockstep",
                "prepare",
                f"data.train={file}",
                f"data.cache={scratch}/cache",
                f"data.tokenizer={arguments.tokenizer}",
                "model.context=1024",
                f"threads={arguments.threads}",
            ]
            seconds, peaks = [], []
            for _ in range(2):
                start = time.perf_counter()
                peaks.append(execute(command).peak_resident_mib)
                seconds.append(time.perf_counter() - start)
            figures = [
                f"{seconds[0]:.1f}",
                f"{rows / seconds[0]:,.0f}",
                f"{max(peaks):.0f}",
                f"{seconds[1]:.2f}",
            ]
            table.append([f"{rows:,}", str(megabytes), *figures])
            if not peer and arguments.tokenizer != "bytes":
                python = peer_python(arguments, "transformers", "jinja2")
                script = ROOT / "bench" / "peer" / "chats.py"
                peer = execute(
                    [python, script, arguments.tokenizer, file],
                    {"RAYON_NUM_THREADS": arguments.threads},
                ).output
    print_table(table)
    print(peer, end="")
