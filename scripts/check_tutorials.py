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


def run(command: str, expected: list[str], folder: Path) -> None:
    shell = ["bash", "-e", "-o", "pipefail", "-c", command]
    done = subprocess.run(
        shell, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
    )
    missing = [
        line
        for line in expected
        if not re.search(".*".join(map(re.escape, line.split("…"))), done.stdout)
    ]
    if done.returncode != 0 or missing:
        sys.exit(f"{command}\n{done.stderr}{done.stdout}status {done.returncode}, lacks {missing}")


def follow(page: Path, folder: Path) -> None:
    for mark, name, language, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if mark == "file":
            (folder / name).write_text(text, encoding="utf-8")
        elif mark == "needs" and not shutil.which(name):
            print(f"{page.name}: a block is skipped, since {name} is not installed")
        elif language == "console":
            for exchange in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
                command, *expected = exchange.splitlines()
                run(command, expected, folder)
        else:
            run(text, [], folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", type=Path, default=PAGES)
    for page in parser.parse_args().pages:
        with tempfile.TemporaryDirectory() as folder:
            follow(page, Path(folder))
        print(f"{page.name}: all commands work")


if __name__ == "__main__":
    main()
