#!/usr/bin/env python3
"""Runs clang-tidy on sources that CMake builds. usage: tools/tidy.py FILE...

Nearly all of its time goes into the libraries' headers, so many files are checked as one where they can be.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
DEFINITION = re.compile(
    r"^(?:(?:struct|class|using|enum class|union) (\w+)\b(?!::)|\w[^=(\n]* \*?(\w+)(?: =|\())", re.MULTILINE
)
MOST_IN_A_BATCH = 48  # So that there are enough to keep the cores busy.


def private_names(source: Path) -> set[str]:
    """Each with the file's namespace before it."""
    text = source.read_text()
    outer = "".join(re.findall(r"^namespace (\S+) \{$", text, re.MULTILINE)[:1])
    private = "".join(re.findall(r"^namespace \{$(.*?)^\}  // namespace$", text, re.MULTILINE | re.DOTALL))
    return {f"{outer}::{kind or value}" for kind, value in DEFINITION.findall(private)}


def batches(sources: list[Path]) -> list[list[Path]]:
    """Two files that each have a private thing of the same name go into different ones."""
    found: list[tuple[list[Path], set[str]]] = []
    for source in sources:
        names = private_names(source)
        batch = next((batch for batch in found if not batch[1] & names and len(batch[0]) < MOST_IN_A_BATCH), None)
        if batch is None:
            found.append(([source], names))
        else:
            batch[0].append(source)
            batch[1].update(names)
    return [batch for batch, _ in found]


def check(sources: list[Path], flags: list[str]) -> str:
    """Returns the complaints."""
    unit = sources[0]
    if len(sources) > 1:
        unit = ROOT / "build/tidy" / str(sources[0].relative_to(ROOT)).replace("/", "-")
        unit.parent.mkdir(exist_ok=True)
        unit.write_text("".join(f'#include "{source}"  // NOLINT\n' for source in sources))
    command = ["clang-tidy", "--quiet", f"--config-file={ROOT}/.clang-tidy", str(unit), "--", *flags]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if len(sources) > 1 and "clang-diagnostic-error" in result.stdout:
        middle = len(sources) // 2
        return check(sources[:middle], flags) + check(sources[middle:], flags)
    return "" if result.returncode == 0 else result.stdout + result.stderr


def compile_flags() -> dict[Path, list[str]]:
    """Those that say what a source means, as the build has them."""
    flags = {}
    for entry in json.loads((ROOT / "build/compile_commands.json").read_text()):
        unit = Path(entry["file"])
        included = re.findall(r'#include "(.+)"', unit.read_text()) if unit.parent.name == "Unity" else []
        for source in (unit, *map(Path, included)):
            flags[source] = re.findall(r" (-D\S+|-I\S+|-isystem \S+|-std=\S+)", entry["command"])
    return flags


def joined(flags: dict[Path, list[str]], sources: list[Path]) -> list[str]:
    used = dict.fromkeys(flag for source in sources for flag in flags.get(source, []))
    return [word for flag in used for word in shlex.split(flag)]


def main() -> int:
    flags = compile_flags()
    folders: dict[tuple[str, ...], list[Path]] = defaultdict(list)
    for name in sys.argv[1:]:
        folders[Path(name).parts[:1]].append(ROOT / name)
    work = [(batch, joined(flags, sources)) for sources in folders.values() for batch in batches(sources)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        complaints = "".join(pool.map(lambda job: check(*job), work))
    print(complaints, end="")
    return 1 if complaints else 0


if __name__ == "__main__":
    sys.exit(main())
