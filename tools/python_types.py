#!/usr/bin/env python3
"""Writes python/torchbpf/schema.py, which has a class for each object of docs/report.schema.json."""

from __future__ import annotations

import json
import keyword
import textwrap
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
OUTPUT = ROOT / "python/torchbpf/schema.py"
SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
# An object that is written out in place is named after its field, in the singular.
NAMES = {"job": "IncidentJob", "locals": "FrameLocals", "shares": "Shares", "phases": "Phases", "progress": "Progress"}
RENDERINGS = ("text", "html")  # A Report always has them.
HEADER = '''"""The objects of a report. tools/python_types.py writes this file from docs/report.schema.json."""

from __future__ import annotations

from typing import Literal

from ._record import Record
'''


def docstring(text: str) -> list[str]:
    lines = textwrap.wrap(f'"""{text}', 117, initial_indent="    ", subsequent_indent="    ")
    return [lines[0] + '"""'] if len(lines) == 1 else [*lines, '    """']


class Writer:
    def __init__(self, schema: dict[str, Any]) -> None:
        self.definitions = schema["$defs"]
        self.classes: dict[str, str] = {}
        fields = {name: field for name, field in schema["properties"].items() if name not in RENDERINGS}
        self.add_class("ReportFields", schema | {"properties": fields, "description": "The fields of a `Report`."})

    def type_of(self, name: str, node: dict[str, Any]) -> tuple[str, str]:
        """Its annotation, and the class within that, if any."""
        if "$ref" in node:
            name = node["$ref"].rpartition("/")[2]
            return self.type_of(name, self.definitions[name])
        if "anyOf" in node:
            choices = [self.type_of(name, choice) for choice in node["anyOf"]]
            return " | ".join(kind for kind, _ in choices), choices[0][1]
        if "const" in node:
            return type(node["const"]).__name__, ""
        if "enum" in node:
            words = ", ".join(json.dumps(word) for word in node["enum"] if word is not None)
            return f"Literal[{words}]" + " | None" * (None in node["enum"]), ""
        first, *others = [node["type"]] if isinstance(node["type"], str) else node["type"]
        rest = "".join(f" | {SCALARS[other]}" for other in others)
        if first == "array":
            kind, part = self.type_of(name, node["items"])
            return f"list[{kind}]{rest}", part
        if first != "object":
            return SCALARS[first] + rest, ""
        if "properties" not in node:
            return f"dict[str, {self.type_of(name, node['additionalProperties'])[0]}]{rest}", ""
        part = NAMES.get(name) or name.removesuffix("s").title().replace("_", "")
        self.add_class(part, node)
        return part + rest, part

    def add_class(self, name: str, node: dict[str, Any]) -> None:
        lines, parts = [f"class {name}(Record):"], []
        if "description" in node:
            lines += [*docstring(node["description"]), ""]
        for field, value in node["properties"].items():
            kind, part = self.type_of(field, value)
            if field not in node["required"] and not kind.startswith("list[") and not kind.endswith("None"):
                kind += " | None"
            attribute = field + "_" * keyword.iskeyword(field)
            lines += [f"    {attribute}: {kind}", *(docstring(value["description"]) if "description" in value else [])]
            parts += [f'        "{attribute}": {part},'] if part else []
        text = "\n".join(lines + (["", "    _parts = {", *parts, "    }"] if parts else [])) + "\n"
        if self.classes.setdefault(name, text) != text:
            raise SystemExit(f"Two objects would be called {name}. Give one of them a name in NAMES.")


def module_text() -> str:
    schema = json.loads((ROOT / "docs/report.schema.json").read_text())
    return "\n\n".join([HEADER, *Writer(schema).classes.values()])


if __name__ == "__main__":
    OUTPUT.write_text(module_text())
