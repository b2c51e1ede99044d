#!/usr/bin/env python3
"""Gives the command damaged copies of each kind of file that it reads.

It must take each one, or refuse it as bad input, and do so quickly. Files that it does not are
kept. Run it on the `asan` build to find faults of memory too.
"""

import argparse
import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
ODD_VALUES: list[Any] = [None, True, -1, 0, 1, 3, 0.5, 2**31, 2**63, 1e308, "", "x", "\0", [], {}]
ODD_BYTES = [bytes([byte]) for byte in b"\0\n\r\t\"'\\,:#%-[]{}()|\xff\xc3"]
RUNS_DIFFER, BAD_INPUT = 1, 2
# A report of undefined behaviour does not name its sanitizer, and ends with status 1.
SANITIZER_REPORT = re.compile(r"Sanitizer|: runtime error: ")
MINUTE = "steps=1 model.layers=1 model.width=4 model.context=2 data.cache=none"
CHATS = "rows/chats.jsonl --chat-format"
SAMPLES = {
    "run.yaml": (ROOT / "configs/tiny.yaml").read_text(encoding="utf-8"),
    "text.txt": "the quick brown fox\n" * 40,
    "ids.bin": "\1\0\2\0" * 20,
    "rows.csv": 'prompt;completion\r\n"a;b";"c ""d"""\r\ne;f\r\n',
    "rows.json": '[{"conversations": [{"from": "human", "value": "a"},'
    ' {"from": "gpt", "value": "b"}]}]',
    "log.csv": "My run\nstep,train/loss,lr\n1,2.5,1e-3\n2,2.25,1e-3\n",
    "log.txt": "iter 0: loss 4.2, time 1ms\niter 1: loss 4.1, time 1ms\n",
    "chat.jinja": "{% macro t(m) %}<{{ m.role | upper }}>"
    "{{ m['content'][:99] | trim }}{% endmacro %}"
    "{% set n = namespace(i=0) %}{%- for m in messages if m.role != 'x' -%}{% set n.i = n.i + 1 %}"
    "{{ t(m) ~ '.' * 2 }}{% endfor %}{% if add_generation_prompt %}<ASSISTANT>{% endif %}",
}


@dataclass(frozen=True)
class Target:
    file: str  # in a copy of tests/fixtures, with the samples above
    command: str


TARGETS = [
    Target("run.yaml", f"plan run.yaml data.train=text.txt {MINUTE}"),
    Target("deepspeed/one_cycle.json", f"plan data.train=text.txt deepspeed=FILE {MINUTE}"),
    Target("rows.csv", "tokenize bytes FILE"),
    Target("rows.json", "tokenize bytes FILE --chat-format chatml"),
    Target("rows/chats.jsonl", f"tokenize bytes {CHATS} chatml"),
    Target("chat.jinja", f"tokenize bytes {CHATS} FILE"),
    Target("tokens_v1.bin", f"plan data.train=FILE {MINUTE}"),
    *(Target(log, "compare FILE run_v1") for log in ["log.csv", "log.txt", "trainer/wsd.json"]),
    *(Target(f"run_v1/{name}", "compare run_v1 log.csv") for name in ["metrics.jsonl", "run.json"]),
    *(
        Target(f"run_v1/{name}", "sample run_v1 --tokens 2")
        for name in ["config.yaml", "vocabulary.json", "checkpoints/step-00000002/manifest.json"]
    ),
    *(
        Target(
            f"tokenizer_folders/{name}", f"tokenize tokenizer_folders/{Path(name).parent} text.txt"
        )
        for name in ["llama/tokenizer.json", "neox/tokenizer.json", "llama/tokenizer_config.json"]
    ),
    *(
        Target(
            file,
            f"plan model.from={Path(file).parent} data.train=ids.bin steps=1 "
            "model.context=2 data.validation=0",
        )
        for file in [
            "families/qwen3/model.safetensors",
            "pretrained/llama/model.safetensors.index.json",
            "pretrained/llama/config.json",
            "families/gemma3_text/config.json",
            "families/qwen3_5_text/config.json",
            "families/mixtral/config.json",
        ]
    ),
]


def with_odd_value(value: Any, dice: random.Random) -> Any:
    if isinstance(value, dict | list) and value and dice.random() < 0.9:
        key = dice.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if dice.random() < 0.15:
            del value[key]
        else:
            value[key] = with_odd_value(value[key], dice)
        return value
    return dice.choice(ODD_VALUES)


def damaged(content: bytes, dice: random.Random) -> bytes:
    if content[:1] in b"[{" and dice.random() < 0.8:
        try:
            return json.dumps(with_odd_value(json.loads(content), dice)).encode()
        except (ValueError, RecursionError):
            pass
    spans = [found.span() for found in re.finditer(rb"\d+|\w+|\W", content[:4096])] or [(0, 0)]
    begin, end = dice.choice(spans)
    other = content[slice(*dice.choice(spans))]
    odd = json.dumps(dice.choice(ODD_VALUES)).encode()
    middle = dice.choice([b"", other, odd, dice.choice(ODD_BYTES), content[begin:end] * 3000])
    return content[:begin] + middle + (content[end:] if dice.random() < 0.95 else b"")


def complaint(program: Path, target: Target, folder: Path, is_damaged: bool) -> str:
    words = target.command.replace("FILE", target.file).split()
    # A damaged path may pass for the name of a model, which must not be downloaded.
    variables = os.environ | {"HF_HUB_OFFLINE": "1", "LOCKSTEP_CACHE": str(folder / "cache")}
    try:
        done = subprocess.run(
            [program, *words],
            cwd=folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=20,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return "no end"
    said = done.stderr.decode(errors="replace").strip()
    is_expected = (
        done.returncode == 0
        or (done.returncode == RUNS_DIFFER and words[0] == "compare")
        or (done.returncode == BAD_INPUT and is_damaged)
    )
    is_fine = is_expected and not SANITIZER_REPORT.search(said)
    return "" if is_fine else f"status {done.returncode}: {said[-300:]}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200, help="for each kind of file")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--program", type=Path, default=ROOT / "build/bin/lockstep")
    parser.add_argument("--keep", type=Path, default=ROOT / "build/fuzz", help="for the findings")
    arguments = parser.parse_args()
    program = arguments.program.resolve()
    dice = random.Random(arguments.seed)
    findings = 0
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(ROOT / "tests/fixtures", Path(scratch) / "files"))
        for name, text in SAMPLES.items():
            (folder / name).write_text(text, encoding="utf-8")
        for target in TARGETS:
            if problem := complaint(program, target, folder, is_damaged=False):
                sys.exit(f"{target.file} fails as it is: {problem}")
            file = folder / target.file
            whole = file.read_bytes()
            for _ in range(arguments.trials):
                content = damaged(whole, dice)
                file.write_bytes(damaged(content, dice) if dice.random() < 0.3 else content)
                if problem := complaint(program, target, folder, is_damaged=True):
                    findings += 1
                    arguments.keep.mkdir(parents=True, exist_ok=True)
                    kept = shutil.copy(file, arguments.keep / f"{findings}-{file.name}")
                    print(f"{kept}, as {target.file}: {problem}", flush=True)
            file.write_bytes(whole)
    print(f"{findings} findings in {arguments.trials * len(TARGETS)} damaged files")
    sys.exit(findings > 0)


if __name__ == "__main__":
    main()
