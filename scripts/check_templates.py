#!/usr/bin/env python3
"""Checks `lockstep tokenize` against transformers on every chat template that TRL ships.

Both must be installed. The tokens of each chat must be equal, and so must the targets where a
template marks them. Where it does not, they are compared with those of TRL's marked variant.
"""

import argparse
import collections
import importlib.util
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

ROOT = Path(__file__).resolve().parent.parent
Row = dict[str, Any]
MARK = re.compile(
    r"<[|｜][^<>\s'{}]+[|｜]>|<\|\w+>|<\w+\|>|<(?:start|end)_of_\w+>|\[/?(?:INST|TOOL_\w+|e~)[\]\[]"
)
GENERATION = re.compile(r"\{%[-+]?\s*generation\s*[-+]?%\}")


def say(role: str, content: object, **more: object) -> Row:
    return {"role": role, "content": content, **more}


SCHEMA = {
    "type": "object",
    "properties": {
        "port": {"type": "string", "description": 'Its name, as in "Brest"', "enum": ["é", "b"]},
        "days": {"type": "array", "items": {"type": "integer"}, "description": "Which days"},
        "depth": {"type": "number", "description": "In metres", "default": 2.5},
    },
    "required": ["port"],
}
TOOL = {
    "type": "function",
    "function": {"name": "tides", "description": "Tides", "parameters": SCHEMA},
}
ARGUMENTS = {"port": "Brést <1>", "days": [1, 2], "depth": 1e-5, "exact": True}
CALL = {
    "type": "function",
    "id": "abcdefghi",
    "function": {"name": "tides", "arguments": ARGUMENTS},
}
PLAIN = [say("user", "Add 2 and 3."), say("assistant", "It is 5.")]
TURNS = [say("user", " Café?\n"), say("assistant", "\nOui, 世界. "), *PLAIN]
CHATS: dict[str, Row] = {
    "plain": {"messages": PLAIN},
    "turns": {"messages": [say("system", "Be brief."), *TURNS]},
    "parts": {
        "messages": [say(m["role"], [{"type": "text", "text": m["content"]}]) for m in TURNS]
    },
    "thinking": {
        "messages": [
            PLAIN[0],
            say("assistant", "<think>\nEasy.\n</think>\n\nFive."),
            say("user", "Sure?"),
            say("assistant", "Yes.", reasoning_content="I checked."),
        ]
    },
    "arguments": {
        "messages": PLAIN,
        "chat_template_kwargs": {"enable_thinking": False, "reasoning_effort": "high"},
    },
    "tools": {
        "tools": [TOOL],
        "messages": [
            say("user", "High tide?"),
            say("assistant", "", tool_calls=[CALL]),
            say("tool", "0600", name="tides", tool_call_id="abcdefghi"),
            say("assistant", "At six."),
        ],
    },
}


def write_tokenizer(folder: Path, template: str) -> Any:
    """One token for each byte, and a special one for each of the template's marks."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(sorted({"<s>", "</s>", *MARK.findall(template)}))
    peer: Any = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", chat_template=template
    )
    peer.save_pretrained(folder)
    return peer


def expected(peer: Any, row: Row, template: str) -> tuple[list[int], list[bool]] | None:
    """None if the template refuses the chat."""
    try:
        result = peer.apply_chat_template(
            row["messages"],
            tools=row.get("tools"),
            chat_template=template,
            return_assistant_tokens_mask=bool(GENERATION.search(template)),
            **row.get("chat_template_kwargs", {}),
        )
    except Exception:
        return None
    return result["input_ids"], [bool(mark) for mark in result.get("assistant_masks", [])]


def compare(lockstep: Path, folder: Path, peer: Any, path: Path, row: Row) -> tuple[str, str]:
    """A verdict, and what to show with it."""
    data = folder / "chat.jsonl"
    data.write_text(json.dumps(row) + "\n")
    command = [str(word) for word in [lockstep, "tokenize", folder, data, "--json"]]
    done = subprocess.run(command, capture_output=True, text=True)
    theirs = expected(peer, row, path.read_text())
    if theirs is None:
        return ("both refuse", "") if done.returncode == 2 else ("WRONG", "only the peer refuses")
    ids, targets = theirs
    if done.returncode != 0:
        lacks_answer = not re.search("It is 5|Yes|At six", peer.decode(ids))
        return "refused, since an answer is lost" if lacks_answer else "WRONG", done.stderr
    ours = json.loads(done.stdout)["rows"][0]
    if ours["ids"] != ids:
        return "WRONG", f"{peer.decode(ours['ids'])!r}\n{peer.decode(ids)!r}"

    def learned(marks: list[bool]) -> str:
        return str(peer.decode([token for token, mark in zip(ids, marks, strict=True) if mark]))

    if targets:
        is_same = ours["targets"][1:] == targets[1:]
        difference = f"{learned(ours['targets'])!r}\n{learned(targets)!r}"
        return ("equal tokens and targets", "") if is_same else ("WRONG", difference)
    mine = learned(ours["targets"])
    if re.search("Add 2|Café|brief|Sure|High tide|0600|In metres", mine):
        return "WRONG", f"a target is not the assistant's: {mine!r}"
    variant = path.with_stem(path.stem + "_training")
    marked = expected(peer, row, variant.read_text()) if variant.exists() else None
    if marked is None or marked[0] != ids:
        return "equal tokens", repr(mine)
    if "".join(mine.split()) == "".join(learned(marked[1]).split()):
        return "equal tokens, and TRL's targets but for white space", ""
    return "equal tokens, but other targets than TRL's", f"{mine!r}\n{learned(marked[1])!r}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="the build folder")
    parser.add_argument("--show", default="WRONG", help="a pattern for the verdicts to explain")
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    trl = importlib.util.find_spec("trl")
    if trl is None or trl.origin is None:
        raise SystemExit("TRL is not installed.")
    paths = sorted((Path(trl.origin).parent / "chat_templates").glob("*.jinja"))
    verdicts: collections.Counter[str] = collections.Counter()
    for path in paths:
        with tempfile.TemporaryDirectory() as folder:
            peer = write_tokenizer(Path(folder), path.read_text())
            for name, row in CHATS.items():
                lockstep = arguments.build / "bin" / "lockstep"
                verdict, details = compare(lockstep, Path(folder), peer, path, row)
                verdicts[verdict] += 1
                if re.search(arguments.show, verdict):
                    print(f"{path.stem}, {name}: {verdict}\n{details}", flush=True)
    print(f"{len(paths)} templates, {len(CHATS)} chats each")
    for verdict, count in verdicts.most_common():
        print(f"{count:5} {verdict}")
    return 1 if verdicts["WRONG"] else 0


if __name__ == "__main__":
    sys.exit(main())
