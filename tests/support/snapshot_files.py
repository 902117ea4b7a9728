"""Reads a snapshot of either format into the plain records of format 1, by what docs/design.md says of them."""

from __future__ import annotations

import itertools
import json


def numbers(runs):
    found, distance = [], 1
    for run in runs:
        step, count, distance = [*run, distance][:3] if isinstance(run, list) else (run, 1, distance)
        for _ in range(count):
            found.append(((found[-distance] if len(found) >= distance else 0) + step) % 2**64)
    return found


def rows(column, count):
    if isinstance(column, list):
        return numbers(column)
    if not isinstance(column, dict):
        return [column] * count
    if "@" in column:
        choices = numbers(column["@"])
        distinct = column["="] if "=" in column else rows(column["*"], max(choices, default=-1) + 1)
        return [distinct[choice] for choice in choices]
    if "=" in column:
        return column["="]
    if "?" in column:
        present = numbers(column["?"])
        elements = iter(rows(column["*"], sum(present)))
        return [next(elements) if has else None for has in present]
    if "#" in column:
        sizes = numbers(column["#"])
        elements = iter(rows(column["*"], sum(sizes)))
        return [list(itertools.islice(elements, size)) for size in sizes]
    fields = {name: rows(part, count) for name, part in column.items()}
    return [
        {name: values[row] for name, values in fields.items() if values[row] not in (None, "", [])}
        for row in range(count)
    ]


def with_tables(snapshot):
    tables = {name: {} for name in ("frames", "stacks", "values", "decisions")}

    def number(name, element):
        return tables[name].setdefault(json.dumps(element), len(tables[name]))

    def copy(value, key=""):
        if isinstance(value, dict):
            return {name: copy(part, name) for name, part in value.items()}
        if not isinstance(value, list):
            return value
        if key in ("stack", "end_stack", "function"):
            return number("stacks", [number("frames", frame) for frame in value])
        return [number(key, element) if key in ("values", "decisions") else copy(element) for element in value]

    return copy(snapshot) | {name: list(map(json.loads, table)) for name, table in tables.items() if table}


def load(text: str | bytes) -> dict:
    snapshot = json.loads(text)
    if snapshot["version"] == 1:
        return snapshot
    return with_tables(snapshot | {"version": 1, "looks": rows(snapshot["looks"], 1)[0]})


def last_inspection(text):
    return load(text)["looks"][-1]
