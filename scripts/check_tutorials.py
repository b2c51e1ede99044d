#!/usr/bin/env python3
"""Runs the tutorials' commands with the installed `lockstep` on the PATH, each in a new folder.

An `sh` block must succeed. In a `console` block, each `$` line must succeed, and print the lines
below it, where `…` stands for any text. A comment above a block can save it (`file: NAME`), or
name a program without which it is skipped (`needs: NAME`).
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

PAGES = sorted((Path(__file__).resolve().parent.parent / "docs/tutorials").glob("*.md"))
BLOCK = re.compile(r"^(?:<!-- (\w+): (\S+) -->\n)?```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
FENCE = re.compile(r"^ *```", re.MULTILINE)


def is_printed(line: str, output: str) -> bool:
    """By whole words, so that `step 2` does not pass for `step 20`."""
    pattern = ".*".join(map(re.escape, line.split("…")))
    return re.search(rf"(?<!\w){pattern}(?!\w)", output) is not None


def run(command: str, expected: list[str], folder: Path) -> None:
    shell = ["bash", "-e", "-o", "pipefail", "-c", command]
    done = subprocess.run(
        shell, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
    )
    missing = [line for line in expected if not is_printed(line, done.stdout)]
    if done.returncode != 0 or missing:
        sys.exit(f"{command}\n{done.stderr}{done.stdout}status {done.returncode}, lacks {missing}")


def follow(page: Path, folder: Path) -> None:
    source = page.read_text(encoding="utf-8")
    blocks = BLOCK.findall(source)
    if 2 * len(blocks) != len(FENCE.findall(source)):
        sys.exit(f"{page}: a block would not run. Give each a language, and do not indent it.")
    ran = skipped = 0
    for mark, name, language, text in blocks:
        if mark == "file":
            (folder / name).write_text(text, encoding="utf-8")
        elif mark == "needs" and not shutil.which(name):
            print(f"{page.name}: a block is skipped, since {name} is not installed")
            skipped += 1
        elif language == "console" and text.startswith("$ "):
            for exchange in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
                command, *expected = exchange.splitlines()
                run(command, expected, folder)
            ran += 1
        elif language == "sh":
            run(text, [], folder)
            ran += 1
        else:
            sys.exit(f"{page}: this block is no file, `sh` or `console` with `$` lines:\n{text}")
    if ran == 0:
        sys.exit(f"{page}: no command ran")
    print(f"{page.name}: {ran} blocks work, {skipped} skipped")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", type=Path, default=PAGES)
    for page in parser.parse_args().pages:
        with tempfile.TemporaryDirectory() as folder:
            follow(page, Path(folder))


if __name__ == "__main__":
    main()
