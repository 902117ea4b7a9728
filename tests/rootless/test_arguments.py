"""The help, and the mistakes that are refused before anything is attached."""

import os
import re

import pytest
from support import assert_refused, torchbpf

COMMANDS = ["watch", "ps", "run", "dump", "analyze", "gather", "flamegraph", "daemon", "doctor", "demo", "manual"]


def test_version():
    assert re.fullmatch(r"torchbpf \d+\.\d+\.\d+\n", torchbpf("--version").stdout)


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_has_examples(command):
    result = torchbpf(*command.split(), "--help")
    assert result.returncode == 0
    assert f"torchbpf {command}" in result.stdout.split("Examples:")[1]


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ("watch --pid 4194305", "torchbpf ps"),
        ("watch --pid python", "not a process id"),
        ("watch --pid 0", "not a process id"),
        ("watch --pid 99999999999", "not a process id"),
        ("watch --pid 4194305 --threshold soon", "10s"),
        ("watch --pid 4194305 --threshold=-5s", "10s"),
        ("watch --pid 4194305 --threshold 0", "10s"),
        ("watch --pid 4194305 --threshold inf", "10s"),
        ("watch --pid 4194305 --overhead-budget nan", "0.5%"),
        ("watch --pid 4194305 --format yaml", "json"),
        ("dump --pid 4194305 -o /no/such/folder/x", "another file"),
        ("analyze /no/such/file", "torchbpf dump"),
        ("analyze /proc/sys/kernel", "torchbpf dump"),
        ("analyze /dev/null", "empty"),
        ("analyze /dev/zero", "over 256 MB"),
        ("daemon --max-disk 512", "like 512MB"),
        ("daemon --max-disk 1,5G", "1.5G"),
        ("watch --pid 4194305 --redact", "Add --once"),
        ("dump --pid 4194305 -o - --redact --locals", "one of them"),
        ("gather --hosts a --redact --locals", "one of them"),
        ("analyze hang.json -o public.json", "Add --redact"),
        ("analyze a.json b.json --redact -o -", "a folder"),
        ("analyze hang.json --redact --format html -o page.html", "excludes"),
        ("daemon --locals", "--locals"),
        ("explain", "torchbpf --help"),
    ],
)
def test_bad_arguments(arguments, remedy):
    assert_refused(torchbpf(*arguments.split()), remedy)


def test_a_second_output_cannot_get_round_a_rule_of_sudoers():
    assert_refused(torchbpf("dump", "-o", "-", "--all", "--output", "/proc/other"), "--output")


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["flamegraph", "--pid", "1", "-o", "x.png"], "End it in .svg"),
        (["flamegraph", "--pid", "1", "-o", "x.svg", "hang.json"], "either --pid"),
        (["flamegraph", "--pid", "1", "--duration", "soon", "-o", "x.svg"], "--duration"),
        (["flamegraph", "missing.json", "-o", "x.svg"], "cannot read missing.json"),
        (["watch", "--pid", "1", "--format", "html"], "Add --once"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_attached(tmp_path, arguments, advice):
    result = torchbpf(*arguments, cwd=tmp_path)
    assert (result.returncode, os.listdir(tmp_path)) == (2, []) and advice in result.stderr


@pytest.mark.parametrize(
    "arguments",
    ["daemon --state-dir", "incidents --state-dir", "incidents", "dump --all -o - --slurm-job", "gather --hosts a -o"],
)
def test_a_variable_that_is_not_set_chooses_nothing(arguments):
    assert_refused(torchbpf(*arguments.split(), ""), "it is empty")


def test_gather_passes_locals_on_to_the_hosts(tmp_path):
    torchbpf("gather", "--hosts", "a", "--shell", "echo > {}.asked", "--locals", cwd=tmp_path)
    assert "--locals" in (tmp_path / "a.asked").read_text().split()
