#!/usr/bin/env python3
"""Checks that includes follow the order of the folders, and of the rooms inside them.

- A folder includes only from itself and from what its CMakeLists.txt USES, directly or not.
- A room includes only from itself and from the rooms before it in its folder's ROOMS. There, "."
  is the folder's own files, and "*" all rooms not named, which do not include each other.
- A public header includes only public headers and the C++ standard library.
- apps includes only the public headers of other folders, and the helpers for errors, files, JSON
  and UTF-8, which know nothing of training.

Usage: scripts/check_folders.py [ROOT]
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

SOURCE_SUFFIXES = {".cpp", ".hpp", ".cu", ".cuh"}
FOLDER_CALL = re.compile(r"lockstep_folder\((\w+)([^)]*)\)")
INCLUDE = re.compile(r'\s*#\s*include\s*([<"])([^>"]+)[>"]')
STANDARD_HEADER = re.compile(r"[a-z_]+")
# The command trains through the API that users have. It may see the insides of data and models.
PUBLIC_API_ONLY = {"apps"}
OPEN_FOLDERS = {"data", "models"}
OPEN_TO_ALL = {
    "dist/launch/restarts.hpp",
    "runtime/fail.hpp",
    "runtime/messages.hpp",
    "runtime/portable_math.hpp",
    "runtime/io/held_folder.hpp",
    "runtime/io/standard_streams.hpp",
    "runtime/memory/host_memory.hpp",
    "runtime/io/file.hpp",
    "runtime/io/json.hpp",
}


@dataclass
class Folder:
    uses: list[str]
    rooms: list[str]

    def level(self, room: str) -> int | None:
        listed = room if room in self.rooms or room == "." else "*"
        return self.rooms.index(listed) if listed in self.rooms else None


def values_of(keyword: str, arguments: str) -> list[str]:
    match = re.search(rf"\b{keyword}((?:\s+[a-z_.*]+(?!\S))+)", arguments)
    return match.group(1).split() if match else []


def read_folders(root: Path) -> dict[str, Folder]:
    return {
        name: Folder(values_of("USES", arguments), values_of("ROOMS", arguments))
        for cmake_file in sorted(root.glob("*/CMakeLists.txt"))
        for name, arguments in FOLDER_CALL.findall(cmake_file.read_text(encoding="utf-8"))
    }


def all_uses(name: str, folders: dict[str, Folder]) -> set[str]:
    found: set[str] = set()
    waiting = list(folders[name].uses)
    while waiting:
        used = waiting.pop()
        if used not in found:
            found.add(used)
            waiting += folders[used].uses if used in folders else []
    return found


def room_of(path: Path) -> str:
    return path.parts[1] if len(path.parts) > 2 else "."


def broken_room_rule(folder: Folder, source: Path, header: Path) -> str | None:
    own, other = room_of(source), room_of(header)
    own_level, other_level = folder.level(own), folder.level(other)
    if own == other or own_level is None or other_level is None or other_level < own_level:
        return None
    return f"the room '{other}' does not come before '{own}' in ROOMS"


def broken_rule(name: str, source: Path, header: str, folders: dict[str, Folder]) -> str | None:
    parts = header.split("/")
    is_public = parts[0] == "lockstep"
    owner = parts[1] if is_public else parts[0]
    if source.parts[0] == "include" and not is_public and not STANDARD_HEADER.fullmatch(header):
        return "a public header includes only public and standard headers"
    if ".." in parts:
        return "name a header by its path from the root"
    if owner in ("tests", "bench", "examples"):
        return f"the library includes nothing from {owner}"
    if owner == name and not is_public:
        return broken_room_rule(folders[name], source, Path(header))
    if owner == name or owner not in folders:
        return None
    if owner not in all_uses(name, folders):
        return f"{name} does not use {owner}"
    is_open = is_public or owner in OPEN_FOLDERS or header in OPEN_TO_ALL
    if name in PUBLIC_API_ONLY and not is_open:
        return f"{name} uses only the public API of {owner}"
    return None


def problems(root: Path) -> Iterator[str]:
    folders = read_folders(root)
    if not folders:
        yield f"{root}: no folder calls lockstep_folder"
    for name, folder in folders.items():
        if name in all_uses(name, folders):
            yield f"{name}/CMakeLists.txt: {name} uses itself, through a cycle"
        public = root / "include/lockstep" / name
        for path in sorted([*(root / name).rglob("*"), *public.rglob("*")]):
            if path.suffix not in SOURCE_SUFFIXES:
                continue
            source = path.relative_to(root)
            if public not in path.parents and folder.level(room_of(source)) is None:
                yield f"{source}: add its room to ROOMS in {name}/CMakeLists.txt"
            for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
                match = INCLUDE.match(line)
                if match and (rule := broken_rule(name, source, match.group(2), folders)):
                    yield f"{source}:{number}: {match.group(2)}: {rule}"


def main() -> int:
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parent.parent
    found = list(problems(root))
    for problem in found:
        print(problem, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
