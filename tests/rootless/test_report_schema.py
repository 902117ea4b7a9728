"""The JSON Schema of reports, against the report of every saved snapshot."""

import json

import pytest
from jsonschema import Draft202012Validator, ValidationError
from report_schema import SCHEMA_FILE, check_report, read_report
from support import ROOT, torchbpf

DATA = ROOT / "tests/data"
SAVED = sorted([*DATA.glob("v*/*.json"), *(path for path in DATA.glob("hosts/*") if path.is_dir())])


def analyze(path, *arguments):
    return read_report(torchbpf("analyze", path, "--format", "json", *arguments).stdout)


def test_the_program_prints_the_published_schema():
    assert torchbpf("manual", "schema").stdout == SCHEMA_FILE.read_text()
    Draft202012Validator.check_schema(json.loads(SCHEMA_FILE.read_text()))


@pytest.mark.parametrize("path", SAVED, ids=lambda path: path.stem)
def test_the_report_of_a_saved_snapshot_fits_it(path):
    assert analyze(path)["schema"] == 1
    report = analyze(path, "--all-threads")
    others = [entry["id"] for name in ("blocked", "idle", "active") for entry in report[name]]
    assert len(set(others)) == len(others)


def test_a_new_field_fails_the_tests_but_not_a_users_check():
    report = analyze(DATA / "v1/native_two_mutexes.json")
    report["findings"][0]["culprits"][0]["wait"]["later"] = 1
    Draft202012Validator(json.loads(SCHEMA_FILE.read_text())).validate(report)
    with pytest.raises(ValidationError, match="later"):
        check_report(report)


def test_the_edges_of_a_deadlock_close_its_cycle():
    (finding,) = analyze(DATA / "v1/native_two_mutexes.json")["findings"]
    first, second = (culprit["id"] for culprit in finding["culprits"])
    edges = {source: (edge["to"], edge["kind"], edge["needs"]) for edge in finding["edges"] for source in edge["from"]}
    assert (edges[first], edges[second]) == (([second], "mutex", "all"), ([first], "mutex", "all"))


def test_edges_join_the_ranks_of_merged_hosts():
    (finding,) = analyze(DATA / "hosts/straggler")["findings"]
    entries = {entry["id"]: entry for entry in finding["culprits"] + finding["waiters"]}
    assert len(entries) == len(finding["culprits"] + finding["waiters"])
    crossing = {
        (edge["kind"], edge["needs"], edge["direct"])
        for edge in finding["edges"]
        if len({entries[end]["host"] for end in edge["from"] + edge["to"] if end in entries}) > 1
    }
    assert ("collective", "all", True) in crossing
