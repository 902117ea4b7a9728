#!/usr/bin/env python3
"""Checks that each source compiles by itself. usage: tools/compile_alone.py FILE...

The build compiles the files of a folder as one, so a file can lean on what its neighbour has included.
"""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tidy import ROOT, compile_flags, joined

# Parsing these again for each file would take most of the time. None is a header of ours.
PRECOMPILED = ["algorithm", "functional", "map", "set", "absl/container/flat_hash_map.h", "absl/status/statusor.h"]
PRECOMPILED_FOR_TESTS = [*PRECOMPILED, "gmock/gmock.h"]


def complaints_of(*arguments: str) -> str:
    result = subprocess.run(["clang++", *arguments], capture_output=True, text=True, check=False)
    return result.stderr if result.returncode != 0 else ""


def check(sources: list[Path], headers: list[str], flags: list[str]) -> str:
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        header = Path(folder, "libraries.h")
        header.write_text("".join(f"#include <{name}>\n" for name in headers))
        failure = complaints_of(*flags, "-fpch-instantiate-templates", "-xc++-header", str(header))
        arguments = [*flags, "-fsyntax-only", "-include", str(header)]
        return failure or "".join(pool.map(lambda source: complaints_of(*arguments, str(source)), sources))


def main() -> int:
    flags = compile_flags()
    complaints = ""
    for top, headers in (("user", PRECOMPILED), ("tests", PRECOMPILED_FOR_TESTS)):
        sources = [ROOT / name for name in sys.argv[1:] if Path(name).parts[0] == top]
        complaints += check(sources, headers, joined(flags, sources)) if sources else ""
    print(complaints, end="")
    return 1 if complaints else 0


if __name__ == "__main__":
    sys.exit(main())
