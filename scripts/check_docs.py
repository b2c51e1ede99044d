#!/usr/bin/env python3
"""Compiles the code in README.md and docs/. Usage: scripts/check_docs.py [BUILD_FOLDER]

All `cpp` blocks make one translation unit. A block's functions, types and keys are visible to the
rest of its page, and its other lines become the body of a function. tests/docs/given.hpp declares
the names that blocks take for granted. A `cuda` block is a whole file, for the build's nvcc.
"""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FENCE = re.compile(r"^( *)```(cpp|c\+\+|cuda)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
DEFINITION = re.compile(
    r"(struct|class|template|namespace|using|const Register\w+)\b"
    r"|(?!else\b)[\w:<>&*, ]+ \w+\([^;]*\) \{"
)


@dataclass
class Block:
    page: Path
    first_line: int
    language: str
    lines: list[str]

    def located(self) -> Iterator[tuple[str, str]]:
        """Each line, and the same with its place on the page, for the compiler's messages."""
        for number, line in enumerate(self.lines, self.first_line):
            yield line, f'#line {number} "{self.page}"\n{line}\n'


def blocks_of(page: Path) -> Iterator[Block]:
    text = page.read_text(encoding="utf-8")
    for match in FENCE.finditer(text):
        lines = [line.removeprefix(match[1]) for line in match[3].splitlines()]
        yield Block(
            page.relative_to(ROOT), text.count("\n", 0, match.start(3)) + 1, match[2], lines
        )


def sort_lines(block: Block) -> tuple[str, str, str]:
    """The block's includes, its definitions and its statements."""
    includes = definitions = statements = ""
    depth = 0
    in_definition = False
    for line, located in block.located():
        if line.startswith("#include"):
            includes += located
            continue
        code = re.sub(r'"(\\.|[^"\\])*"|//.*', "", line).rstrip()
        in_definition |= depth == 0 and DEFINITION.match(code) is not None
        if in_definition:
            definitions += located
        else:
            statements += located
        depth += sum(map(code.count, "({")) - sum(map(code.count, ")}"))
        if depth == 0 and code.endswith((";", "}")):
            in_definition = False
    return includes, definitions, statements


def translation_unit(pages: list[list[Block]]) -> str:
    head = '#include "tests/docs/given.hpp"\n'
    body = ""
    for number, page in enumerate(pages):
        blocks = [block for block in page if block.language != "cuda"]
        for block in blocks:
            includes, definitions, statements = sort_lines(block)
            head += includes
            body += f"namespace page{number} {{\n{definitions}void run() {{\n{statements}}}\n"
        body += "}" * len(blocks) + "\n"
    return f"{head}namespace given {{\n{body}}}\n"


def main() -> int:
    build = Path(sys.argv[1]).resolve() if len(sys.argv) > 1 else ROOT / "build"
    cache = (build / "CMakeCache.txt").read_text(encoding="utf-8")
    found = dict(re.findall(r"^(\w+):\w+=(.*)(?<!NOTFOUND)$", cache, re.MULTILINE))
    eigen = subprocess.check_output(["pkg-config", "--cflags", "eigen3"], text=True).split()
    flags = ["-std=c++20", f"-I{ROOT}", f"-I{ROOT}/include", f"-I{build}/include", *eigen]

    pages = [
        list(blocks_of(page)) for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    ]
    blocks = [block for page in pages for block in page]
    jobs = [([found["CMAKE_CXX_COMPILER"], "-fsyntax-only"], "manual.cpp", translation_unit(pages))]
    skipped = 0
    for block in blocks:
        if block.language == "cuda" and "LOCKSTEP_NVCC" in found:
            text = "".join(located for _, located in block.located())
            jobs.append(([found["LOCKSTEP_NVCC"], "-c"], "block.cu", text))
        elif block.language == "cuda":
            print(f"{block.page}:{block.first_line}: skipped, since the build has no nvcc")
            skipped += 1

    failed = False
    with tempfile.TemporaryDirectory() as folder:
        for compiler, name, text in jobs:
            (Path(folder) / name).write_text(text, encoding="utf-8")
            failed |= subprocess.call([*compiler, *flags, name], cwd=folder) != 0
    print(f"{len(blocks) - skipped} blocks: {'some do not compile' if failed else 'no errors'}")
    return 1 if failed or not blocks else 0


if __name__ == "__main__":
    sys.exit(main())
