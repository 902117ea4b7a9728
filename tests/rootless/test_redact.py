"""That --redact keeps the verdict of every saved snapshot, and lets nothing private through."""

import html
import json
import lzma
import os
import pickle
import re
from pathlib import PurePath

import pytest
import snapshot_files
from report_schema import read_report
from support import ROOT, assert_refused, torchbpf

DATA = ROOT / "tests/data"
SAVED = sorted([*DATA.glob("corpus/*.json.xz"), *DATA.glob("v1/*.json")])
CLUSTERS = sorted(path for path in (DATA / "hosts").iterdir() if path.is_dir())
HANG = DATA / "v1/dist_reduce_on_rank0_only.json"
PARTS = 16
CANARY = "kanarie"
KEY = {"env": os.environ | {"TORCHBPF_REDACT_KEY": "0123456789abcdef"}}
# A file is refused if one of these has a value that is not known.
CLOSED = {"format", "evidence", "state", "pattern", "connections.use", "values.use"}
CLOSED |= {"parties.kind", "branches.kind", "decisions.kind"}


def load(path):
    return snapshot_files.load(lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes())


def save(snapshot, path):
    path.write_text(json.dumps(snapshot))
    return path


def with_texts(value, change, field=""):
    """A copy in which `change(field, text)` has replaced each text. A field is named like "parties.note"."""
    if isinstance(value, dict):
        return {key: with_texts(part, change, f"{field.split('.')[-1]}.{key}") for key, part in value.items()}
    if isinstance(value, list):
        return [with_texts(part, change, field) for part in value]
    return change(field, value) if isinstance(value, str) else value


def run(*arguments, **options):
    result = torchbpf("analyze", *arguments, **options)
    assert result.returncode != 2 and "names other threads" not in result.stderr, (arguments, result.stderr)
    return result


def verdict(*arguments):
    result = run("--format", "json", *arguments)
    report = read_report(result.stdout)

    def who(entries):
        return sorted(str([entry.get(key) for key in ("pid", "tid", "rank", "gone")]) for entry in entries)

    findings = [
        (one["kind"], one["certainty"], one.get("cause") or "", who(one["culprits"]), who(one["waiters"]))
        for one in report["findings"]
    ]
    return result.returncode, report["progress"]["state"], sorted(findings)


def redact(path, *arguments, **options):
    return run(path, "--redact", "-o", "-", *arguments, **options).stdout


def reports(*arguments):
    forms = [run(*arguments, "--stacks", "--all-threads", "--format", form).stdout for form in ("text", "json", "html")]
    return html.unescape("\n".join(forms))


def private_texts(snapshot):
    frames = [frame for frame in snapshot["frames"] if frame.get("user")]
    branches = [
        branch
        for inspection in snapshot["looks"]
        for thread in inspection["threads"]
        for branch in thread.get("branches", [])
    ]
    # A branch may be a library's, whose file is public.
    places = frames + snapshot.get("decisions", [])
    paths = {place.get(key, "") for place in places for key in ("file", "module")} - {"<dynamic-code>"}
    texts = {place.get("source", "") for place in places + branches} | paths
    texts |= {PurePath(path).name for path in paths if ".so" not in path and not path.startswith("/usr/")}
    # A short one, such as `return`, is also a word of the report's own, and so is one call that a wait names.
    texts.discard("rpc.shutdown()")
    return {text for text in texts if len(text) >= 12} | {CANARY, "/venv/", "/job/", "/src/tests"}


@pytest.mark.shipped
@pytest.mark.parametrize("part", range(PARTS))
def test_a_redacted_snapshot_gives_the_same_verdict_and_has_nothing_private(tmp_path, part):
    assert len(SAVED) > 300
    for path in SAVED[part::PARTS]:
        snapshot = with_texts(load(path), lambda field, text: CANARY if field.endswith(".host") else text)
        snapshot["job"] = {"id": "1", "user": CANARY, "cgroup": f"/{CANARY}", "slurm_job": CANARY, "pod": CANARY}
        original, public = save(snapshot, tmp_path / "original.json"), tmp_path / "public.json"
        public.write_text(redact(original))
        assert verdict(public) == verdict(original), path.name
        posted = json.dumps(load(public), ensure_ascii=False).replace('\\"', '"') + reports(public)
        assert [text for text in private_texts(snapshot) if text in posted] == [], path.name
        own = [frame for frame in load(public)["frames"] if frame.get("python") and frame.get("user")]
        assert all(re.fullmatch(r"name-\w{8}|<\w+>|__\w+__", frame["function"]) for frame in own), path.name


@pytest.mark.shipped
@pytest.mark.parametrize("form", ["{canary}", "{text} {canary}", "/{canary}/{text}"])
@pytest.mark.parametrize("part", range(4))
def test_no_field_lets_through_a_text_that_is_not_known(tmp_path, form, part):
    def plant(field, text):
        if field in CLOSED or field.split(".")[-1] in CLOSED:
            return text
        # What lies inside a public package or library is public.
        in_code = field.startswith(("frames.", "branches.", "decisions.")) and field.endswith((".file", ".module"))
        return CANARY if in_code else form.format(text=text, canary=CANARY)

    for path in SAVED[part::16]:
        original = save(with_texts(load(path), plant), tmp_path / "original.json")
        result = torchbpf("analyze", original, "--redact", "-o", "-")
        assert result.returncode == 0, result.stderr
        assert re.findall(f".{{60}}{CANARY}", result.stdout) == [], path.name


def test_a_redacted_report_still_has_the_libraries_the_collectives_and_the_lines():
    plain, public = (json.loads(run(HANG, "--format", "json", *more).stdout) for more in ([], ["--redact"]))

    def told(report):
        entries = report["findings"][0]["culprits"] + report["findings"][0]["waiters"]
        return [(entry["wait"] and entry["wait"]["what"], entry["location"]["line"]) for entry in entries]

    assert told(public) == told(plain)
    text = run(HANG, "--redact", "--stacks").stdout
    assert "distributed_c10d.py" in text and "all_reduce" in text and "+redacted" in text
    assert "/site-packages/torch/distributed/distributed_c10d.py" in redact(HANG)


def test_nearly_every_wait_keeps_its_words():
    waits = [
        resource.get("what", "")
        for path in SAVED[::4]
        for resource in snapshot_files.last_inspection(redact(path)).get("resources", [])
    ]
    lost = [what for what in waits if what.startswith("name-")]
    assert len(waits) > 100 and len(lost) < len(waits) / 20, "add the new words to user/redact/phrases.toml"


@pytest.mark.parametrize("cluster", CLUSTERS, ids=lambda path: path.name)
def test_hosts_merge_to_the_same_verdict_redacted_together_or_with_one_key(tmp_path, cluster):
    run(cluster, "--redact", "-o", together := tmp_path / "together")
    (apart := tmp_path / "apart").mkdir()
    for index, path in enumerate(cluster.iterdir()):
        (apart / f"{index}.json").write_text(redact(path, **KEY))
    assert verdict(together) == verdict(apart) == verdict(cluster, "--redact") == verdict(cluster)
    posted = reports(together) + reports(cluster, "--redact")
    posted += "".join(path.name + path.read_text() for path in together.iterdir())
    addresses = {
        end["local"].split(":")[0]
        for path in cluster.iterdir()
        for end in load(path)["looks"][-1].get("connections", [])
    }
    assert addresses
    assert [text for text in ("node1", "node2", "node3", *addresses) if text in posted] == []


def test_stand_ins_differ_from_run_to_run_and_such_files_are_not_merged(tmp_path):
    first, second = (save(json.loads(redact(HANG)), tmp_path / name) for name in "ab")
    assert load(first)["host"] != load(second)["host"]
    assert redact(HANG, **KEY) == redact(HANG, **KEY)
    assert_refused(torchbpf("analyze", first, second), "not redacted together")
    assert_refused(torchbpf("analyze", first, HANG), "not redacted together")


def test_a_host_that_gave_no_snapshot_stays_a_gap_without_its_name_or_reason(tmp_path):
    (folder := tmp_path / CANARY).mkdir()
    (folder / "node1.json").write_bytes((CLUSTERS[0] / "node1.json").read_bytes())
    (folder / f"{CANARY}2.missing").write_text(f"ssh: {CANARY}@{CANARY}2: no route\n")
    (folder / f"{CANARY}3.json").write_text("{")
    run(folder, "--redact", "-o", public := tmp_path / "public")
    assert sorted(path.suffix for path in public.iterdir()) == [".json", ".missing", ".missing"]
    assert verdict(public) == verdict(folder)
    assert CANARY not in reports(public) + reports(folder, "--redact")
    assert "there is no snapshot of host-" in run(folder, "--redact").stdout


def test_gather_keeps_only_redacted_files(tmp_path):
    cluster, public = DATA / "hosts/mismatch", tmp_path / "public"
    shell = f"cat {cluster}/{{}}.json; exit"
    arguments = ["gather", "--hosts", "node[1-4]", "--shell", shell + ";", "--redact", "-o", public]
    result = torchbpf(*arguments)
    assert result.returncode == 1 and "MISMATCH" in result.stdout, result.stderr
    assert sorted(path.suffix for path in public.iterdir()) == [".json"] * 3 + [".missing"]
    assert verdict(public) == verdict(cluster)
    posted = result.stdout + "".join(path.name + path.read_text() for path in public.iterdir())
    assert not re.search(r"node\d|tests/data", posted)
    assert_refused(torchbpf(*arguments), "not empty")


def test_what_ignore_and_user_code_say_goes_into_the_redacted_snapshot(tmp_path):
    path, public = DATA / "v1/native_two_mutexes.json", tmp_path / "public.json"
    function = json.loads(run(path, "--format", "json").stdout)["findings"][0]["culprits"][0]["location"]["function"]
    public.write_text(redact(path, "--ignore", function))
    assert verdict(public) == verdict(path, "--ignore", function) != verdict(path)

    torch = next(frame["file"] for frame in load(HANG)["frames"] if "/torch/" in frame.get("file", ""))
    public.write_text(redact(HANG, "--user-code", torch[: torch.index("/torch/")] + "/torch"))
    culprit = json.loads(run(public, "--format", "json").stdout)["findings"][0]["culprits"][0]
    assert "/torch/" in culprit["location"]["file"]


def test_a_verdict_that_rests_on_the_users_rules_is_said_to_change(tmp_path):
    # By this rule no thread runs the user's code.
    (rules := tmp_path / "acme.toml").write_text(
        '[library]\nname = "acme"\n[frames]\nstarts_process = "python_task_done_skipped"\n'
    )
    result = torchbpf("analyze", DATA / "corpus/python_task_done_skipped.json.xz", "--rules", rules, "--redact")
    assert "names other threads" in result.stderr


def test_dumps_of_the_flight_recorder_give_a_redacted_report_and_no_snapshot(tmp_path):
    for rank, name in enumerate(["all_reduce", "broadcast"]):
        entry = {
            "record_id": 0,
            "pg_id": 0,
            "process_group": ("0", CANARY),
            "collective_seq_id": 1,
            "profiling_name": f"gloo:{name}",
            "time_created_ns": 10**18,
            "input_sizes": [[4]],
            "input_dtypes": ["Float"],
            "state": "scheduled",
            "retired": False,
            "frames": [{"name": CANARY, "filename": f"/home/{CANARY}/train.py", "line": 7}],
        }
        dump = {"version": "2.10", "pg_config": {"0": {"name": "0", "ranks": "[0, 1]"}}, "entries": [entry]}
        (tmp_path / f"{CANARY}_{rank}").write_bytes(pickle.dumps(dump))
    assert verdict(tmp_path, "--redact") == verdict(tmp_path)
    assert "MISMATCH" in reports(tmp_path) and CANARY in reports(tmp_path)
    assert CANARY not in reports(tmp_path, "--redact")
    assert_refused(torchbpf("analyze", tmp_path, "--redact", "-o", tmp_path / "public"), "Leave out -o")


def test_the_original_is_not_replaced_and_a_short_key_is_refused(tmp_path):
    path = save(load(HANG), tmp_path / "hang.json")
    assert_refused(torchbpf("analyze", path, "--redact", "-o", path), "another name")
    assert_refused(torchbpf("analyze", path, "--redact", env=os.environ | {"TORCHBPF_REDACT_KEY": "ada"}), "openssl")
