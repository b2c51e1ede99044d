#!/usr/bin/env python3
"""Checks that includes follow the order of the folders.

- A folder includes only from itself and from what its CMakeLists.txt USES, directly or not.
- A public header includes only public headers and the C++ standard library.
- apps includes only the public headers of other folders, and runtime's helpers for errors, files
  and JSON, which know nothing of training.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

SOURCE_SUFFIXES = {".cpp", ".hpp", ".cu", ".cuh"}
FOLDER_CALL = re.compile(r"lockstep_folder\((\w+)([^)]*)\)")
USES = re.compile(r"\bUSES((?:\s+[a-z_]+\b)+)")
INCLUDE = re.compile(r'\s*#\s*include\s*([<"])([^>"]+)[>"]')
STANDARD_HEADER = re.compile(r"[a-z_]+")
PUBLIC_API_ONLY = {"apps"}
OPEN_TO_ALL = {"runtime/fail.hpp", "runtime/file.hpp", "runtime/json.hpp"}


def direct_uses(root: Path) -> dict[str, list[str]]:
    uses: dict[str, list[str]] = {}
    for cmake_file in sorted(root.glob("*/CMakeLists.txt")):
        for name, arguments in FOLDER_CALL.findall(cmake_file.read_text(encoding="utf-8")):
            match = USES.search(arguments)
            uses[name] = match.group(1).split() if match else []
    return uses


def all_uses(folder: str, uses: dict[str, list[str]]) -> set[str]:
    found: set[str] = set()
    waiting = list(uses[folder])
    while waiting:
        used = waiting.pop()
        if used not in found:
            found.add(used)
            waiting += uses.get(used, [])
    return found


def broken_rule(
    folder: str, in_public_header: bool, header: str, uses: dict[str, list[str]]
) -> str | None:
    parts = header.split("/")
    is_public = parts[0] == "lockstep"
    owner = parts[1] if is_public else parts[0]
    if in_public_header and not is_public and not STANDARD_HEADER.fullmatch(header):
        return "a public header includes only public and standard headers"
    if ".." in parts:
        return "name a header by its path from the root"
    if owner in ("tests", "bench", "examples"):
        return f"the library includes nothing from {owner}"
    if owner == folder or owner not in uses:
        return None
    if owner not in all_uses(folder, uses):
        return f"{folder} does not use {owner}"
    if folder in PUBLIC_API_ONLY and not is_public and header not in OPEN_TO_ALL:
        return f"{folder} uses only the public API of {owner}"
    return None


def problems(root: Path) -> Iterator[str]:
    uses = direct_uses(root)
    if not uses:
        yield f"{root}: no folder calls lockstep_folder"
    for folder in uses:
        if folder in all_uses(folder, uses):
            yield f"{folder}/CMakeLists.txt: {folder} uses itself, through a cycle"
        public = root / "include/lockstep" / folder
        for path in sorted([*(root / folder).rglob("*"), *public.rglob("*")]):
            if path.suffix not in SOURCE_SUFFIXES:
                continue
            for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
                match = INCLUDE.match(line)
                if match and (
                    rule := broken_rule(folder, public in path.parents, match.group(2), uses)
                ):
                    yield f"{path.relative_to(root)}:{number}: {match.group(2)}: {rule}"


def main() -> int:
    found = list(problems(Path(__file__).resolve().parent.parent))
    for problem in found:
        print(problem, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
