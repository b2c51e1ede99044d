#!/usr/bin/env python3
"""Fails if a library calls one of the C library's inexact functions.

Their last bits differ between versions, makers and CPUs. runtime/portable_math.hpp has ours.
"""

import argparse
import re
import subprocess
import sys

INEXACT = re.compile(
    r"(_ZGV\w+?_|__)?c?"  # glibc's vector, finite and complex forms
    r"(a?(sin|cos|tan)(h|pi)?|atan2|sincos|exp(2|10)?(m1)?|log(2|10)?(1p|p1)?|pow|cbrt|hypot"
    r"|erfc?|[lt]gamma|[jy][01n])"
    r"[fl]?(_r|_finite)?"
)


def imports(library: str) -> list[str]:
    listing = subprocess.run(
        ["nm", "--dynamic", "--undefined-only", "--format=posix", library],
        check=True,
        stdout=subprocess.PIPE,
        text=True,
    ).stdout
    return [re.split("[@ ]", line)[0] for line in listing.splitlines()]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", nargs="?", default="build/lib/liblockstep.so")
    library = parser.parse_args().library
    found = [name for name in imports(library) if INEXACT.fullmatch(name)]
    if found:
        print(
            f"{library} calls the C library's {', '.join(found)}. Use the functions of "
            "runtime/portable_math.hpp, whose bits are the same everywhere.",
            file=sys.stderr,
        )
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
