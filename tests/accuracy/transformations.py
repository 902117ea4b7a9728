"""Changes to a Python case that must not change its verdict.

The marks stay valid, because a case works out their files and lines as it runs.
"""

from __future__ import annotations

import ast
import builtins
import io
import itertools
import json
import re
import subprocess
import tokenize
from dataclasses import dataclass
from pathlib import Path

import runner

# Names that contain a word for waiting or trying again without meaning it, and names that suggest progress or a buffer.
LIKE_RETRIES = ("pretrain_step", "entries", "waiting_list", "spinner", "failsafe", "pollen", "attempts")
LIKE_WORK = ("step", "done", "index", "ready", "value", "buf", "epoch")
# DistributedDataParallel insists on this name for a hook's parameter.
FIXED_NAMES = {"self", "bucket"}
# As when a script looks for a checkpoint, finds none, and trains from the beginning.
EXCEPT = ['try: open("no-checkpoint.pt")\n', "except FileNotFoundError:\n"]


@dataclass(frozen=True)
class Transformed:
    source: str
    file_name: str
    # Whether the installed packages are reached through PYTHONPATH, from outside site-packages.
    moves_packages: bool = False


def tokens(source: str) -> list[tokenize.TokenInfo]:
    return list(tokenize.generate_tokens(io.StringIO(source).readline))


def own_names(source: str) -> list[str]:
    """The variables and functions that the program binds, and that nothing else can know by name."""
    bound: set[str] = set()
    fixed = FIXED_NAMES | set(dir(builtins))
    for line in re.findall(r"^# (?:says|never|advice|variants)\b.*", source, re.MULTILINE):
        fixed.update(re.findall(r"\w+", line))
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            bound.add(node.id)
        elif isinstance(node, ast.arg):
            bound.add(node.arg)
        elif isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            bound.add(node.name)
        elif isinstance(node, ast.alias):
            fixed.update([*node.name.split("."), node.asname or ""])
        elif isinstance(node, ast.ImportFrom):
            fixed.update((node.module or "").split("."))
        elif isinstance(node, ast.keyword):
            fixed.add(node.arg or "")
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            # The string may be the name itself, or source code that uses it.
            is_code = "import " in node.value
            fixed.update(re.findall(r"\w+", node.value) if is_code else [node.value])
        elif isinstance(node, ast.ClassDef):
            fixed.update(members(node))
    return sorted(name for name in bound - fixed if not name.startswith("__"))


def members(definition: ast.ClassDef) -> set[str]:
    """A library may call a method by its name, and pass its arguments by theirs."""
    names = set()
    for member in definition.body:
        if isinstance(member, (ast.FunctionDef, ast.AsyncFunctionDef)):
            names |= {member.name} | {node.arg for node in ast.walk(member.args) if isinstance(node, ast.arg)}
        else:
            names |= {node.id for node in ast.walk(member) if isinstance(node, ast.Name)}
    return names


def renamed(source: str, stems: tuple[str, ...]) -> str:
    """Every line stays where it is."""
    taken = set(re.findall(r"\w+", source))
    numbered = (f"{stem}_{number}" for number in itertools.count(2) for stem in stems)
    new = dict(zip(own_names(source), (name for name in itertools.chain(stems, numbered) if name not in taken)))
    all_tokens = tokens(source)
    uses = {
        (*token.start, token.string)
        for previous, token in zip([None, *all_tokens], all_tokens)
        if token.type == tokenize.NAME and not (previous and previous.string == ".")
    }
    lines = source.splitlines(keepends=True)
    # Before Python 3.12 an f-string is one token.
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Name):
            uses.add((node.lineno, len(lines[node.lineno - 1].encode()[: node.col_offset].decode()), node.id))
    for row, column, name in sorted((use for use in uses if use[2] in new), reverse=True):
        line = lines[row - 1]
        if not line.startswith(name, column):
            raise ValueError(f"cannot find {name} in line {row}")
        lines[row - 1] = line[:column] + new[name] + line[column + len(name) :]
    return "".join(lines)


def inside_except(source: str) -> str:
    """The header stays at the margin, and so does the inside of a string."""
    statements = (token for token in tokens(source) if token.type not in (tokenize.COMMENT, tokenize.NL))
    starts, at_start = set(), True
    for token in statements:
        if at_start and token.type not in (tokenize.INDENT, tokenize.DEDENT):
            starts.add(token.start[0])
            at_start = False
        at_start = at_start or token.type == tokenize.NEWLINE
    lines = source.splitlines(keepends=True)
    return "".join([*EXCEPT, *("    " * (row in starts) + line for row, line in enumerate(lines, 1))])


def of_case(case: Path) -> dict[str, Transformed]:
    """Those that apply to the case, by name."""
    if case.suffix != ".py":
        return {}
    source = case.read_text()
    found = {
        "named_like_retries": Transformed(renamed(source, LIKE_RETRIES), "pretrain.py"),
        "named_like_work": Transformed(renamed(source, LIKE_WORK), "launch.py"),
        "inside_except": Transformed(inside_except(source), case.name),
    }
    if {"torch", "needs"} & runner.header(case).keys():
        found["packages_elsewhere"] = Transformed(source, case.name, moves_packages=True)
    return found


def link_packages(python: str, folder: Path) -> list[Path]:
    """Gives each folder of installed packages another path, and returns those for PYTHONPATH."""
    paths = json.loads(subprocess.check_output([python, "-c", "import json, sys; print(json.dumps(sys.path))"]))
    installed = [path for path in paths if path.endswith(("site-packages", "dist-packages"))]
    links = [folder / f"libs{number}" for number in range(len(installed))]
    for link, path in zip(links, installed):
        link.symlink_to(path)
    return links
