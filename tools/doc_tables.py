#!/usr/bin/env python3
"""Rewrites the manual's tables of waits and gaps from include/torchbpf/wait_kind.h and gap_code.h.

usage: tools/doc_tables.py
"""

import re
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
STALLS = {"kMustEnd": "At the threshold", "kMayLast": "No", "kIdleInLibrary": "No", "kIdle": "No, it is idle"}


class Kind(NamedTuple):
    name: str
    comment: str
    fields: str  # The rest of its row, as C++.


def kinds_of(header: str, enum: str) -> list[Kind]:
    text = (ROOT / "include/torchbpf" / header).read_text()
    comments = {value: comment for comment, value in re.findall(r"((?:^  // .*\n)+)  (k\w+),", text, re.MULTILINE)}
    kinds = []
    for value, name, fields in re.findall(rf'\{{{enum}::(k\w+),\s+"(\w+)"([^}}]*)\}}', text):
        if value not in comments:
            sys.exit(f"{header}: put a comment above {value} that says what it means")
        kinds.append(Kind(name, " ".join(comments[value].replace("  // ", "").split()), fields))
    return kinds


def cell(words: str) -> str:
    return words[:1].upper() + words[1:].rstrip(".")


def wait_row(kind: Kind) -> list[str]:
    rest, _, stall = kind.comment.partition(". A stall ")
    what, _, provider = rest.partition(". Ended by ")
    outlook = re.findall(r"Outlook::(\w+)", kind.fields)[0]
    if not stall and outlook not in STALLS:
        sys.exit(f'wait_kind.h: end the comment of {kind.name} with a sentence that begins "A stall"')
    return [f"`{kind.name}`", cell(what), cell(provider), cell(stall) or STALLS[outlook]]


def gap_row(kind: Kind) -> list[str]:
    meaning, _, condition = kind.comment.partition(" It could hide a finding ")
    return [f"`{kind.name}`", meaning, cell(condition) or ("Yes" if "true" in kind.fields else "No")]


def with_table(page: Path, columns: list[str], rows: list[list[str]]) -> str:
    """The page's text, with new rows in the table that has these columns."""
    heading, *lines = (f"| {' | '.join(row)} |\n" for row in [columns, ["---"] * len(columns), *rows])
    text, count = re.subn(re.escape(heading) + r"(\|.*\n)*", lambda _: heading + "".join(lines), page.read_text())
    if count != 1:
        sys.exit(f"{page} needs one table that begins: {heading}")
    return text


def pages() -> dict[Path, str]:
    support, formats = ROOT / "docs/support.md", ROOT / "docs/formats.md"
    waits = [wait_row(kind) for kind in kinds_of("wait_kind.h", "WaitKind")]
    gaps = sorted(gap_row(kind) for kind in kinds_of("gap_code.h", "GapCode"))
    return {
        support: with_table(support, ["Kind", "What is awaited", "Who can end the wait", "Is it a stall?"], waits),
        formats: with_table(formats, ["Code", "Meaning", "Could it hide a finding?"], gaps),
    }


if __name__ == "__main__":
    if len(sys.argv) > 1:
        sys.exit(__doc__)
    for page, text in pages().items():
        page.write_text(text)
