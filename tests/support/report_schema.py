"""Checks a report against docs/report.schema.json, and for what a schema cannot say about ids and edges."""

import json
from pathlib import Path

from jsonschema import Draft202012Validator

SCHEMA_FILE = Path(__file__).resolve().parents[2] / "docs/report.schema.json"


def closed(schema):
    """The published schema allows for later fields. The program must have none that it leaves out."""
    return schema | {"additionalProperties": False} if "properties" in schema else schema


VALIDATOR = Draft202012Validator(json.loads(SCHEMA_FILE.read_text(), object_hook=closed))


def without_repeated_frames(report):
    """Thousands of threads have the same few frames, and validation is slow."""
    seen = set()

    def thin(node):
        if isinstance(node.get("stack"), list):
            frames = {repr(frame): frame for frame in node["stack"]}
            node["stack"] = [frame for key, frame in frames.items() if key not in seen]
            seen.update(frames)
        return node

    return json.loads(json.dumps(report), object_hook=thin)


def entries_of(finding):
    return finding["culprits"] + finding["waiters"] + finding.get("related", [])


def check_report(report):
    VALIDATOR.validate(without_repeated_frames(report))
    findings = report["findings"]
    assert len({finding["id"] for finding in findings}) == len(findings), "two findings have one id"
    for finding in findings:
        ids = {entry["id"] for entry in entries_of(finding)}
        waiting = {end for edge in finding["edges"] for end in edge["from"]}
        needed = {end for edge in finding["edges"] for end in edge["to"]}
        assert waiting | needed <= ids, "an edge leads out of its finding"
        assert {entry["id"] for entry in finding["waiters"]} <= waiting, "a waiter has no edge"

    lists = [*map(entries_of, findings), report["progress"]["threads"]]
    owners = {}
    for entries in lists + [report.get(name, []) for name in ("blocked", "idle", "active")]:
        for entry in entries:
            owner = (entry["pid"], entry["tid"], entry["gone"], entry.get("coroutine") and entry["name"])
            assert owners.setdefault(entry["id"], owner) == owner, f"two entries have the id {entry['id']}"
    return report


def read_report(line):
    return check_report(json.loads(line))
