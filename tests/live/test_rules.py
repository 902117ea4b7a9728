"""A made-up library, which torchbpf learns from a rule file alone, and libraries that are installed elsewhere."""

import json
import os
import sys
import textwrap
import time
from pathlib import Path

import pytest
import runner
from support import NOBODY, PYTHON, assert_refused, eventually, once, stop, torchbpf

LIBRARY = """
    import itertools, multiprocessing, os, threading, time

    class Mailbox:
        def __init__(self, courier=None):
            self.letters, self.courier = [], courier
        def post(self, letter):
            self.letters.append(letter)
        def take(self):
            rounds = 0
            while not self.letters:
                rounds += 1
                time.sleep(0.02)
            return self.letters.pop(0)

    class Desk:
        '''Requests and their replies are files.'''
        def call(self, ticket):
            open(f"request-{ticket}", "w").close()
            while f"reply-{ticket}" not in os.listdir():
                time.sleep(0.02)
        def handle(self, ticket, work):
            work()
            open(f"reply-{ticket}", "w").close()
        def serve(self, ticket, work):
            while f"request-{ticket}" not in os.listdir():
                time.sleep(0.02)
            self.handle(ticket, work)
"""
WAIT = '[[wait]]\nframe = "acme.mail:Mailbox.take"\nwhat = "a letter"\nexpects = "answer"\n'
BY_THREAD, BY_METHOD = WAIT + 'provider = "self.courier"\n', WAIT + 'ended_by = "post"\n'
BY_KEY = """
    [[wait]]
    frame = "acme.mail:Desk.call"
    expects = "answer"
    key = "ticket"

    [[provides]]
    frame = "acme.mail:Desk.handle"
    key = "ticket"
"""
TAKES = """
    import threading, time
    from acme.mail import Mailbox
    def deliver(box):
        for number in range(10**6):
            if number == 3: {fault}
            time.sleep(0.2)
            box.post(number)
    def main():
        box = Mailbox()
        box.courier = threading.Thread(target=deliver, args=(box,), name="courier")
        box.courier.start()
        threading.Thread(target=time.sleep, args=(600,), name="bystander").start()
        print("ready", flush=True)
        while True:
            box.take()
    main()
"""
FAULT_LINE = 5
CALLS = """
    import multiprocessing, time
    from acme.mail import Desk
    def stuck():
        time.sleep(600)
    for ticket in (7, 8):
        multiprocessing.get_context("fork").Process(target=Desk().serve, args=(ticket, stuck)).start()
    open("request-8", "w").close()
    print("ready", flush=True)
    Desk().call(7)
"""


@pytest.fixture(params=["installed", "own"])
def acme(request, start):
    """Starts a job that imports the library, as `pip install --target` leaves it or as part of the user's code."""
    root = start.folder / "libs"
    (root / "acme").mkdir(parents=True)
    (root / "acme/mail.py").write_text(textwrap.dedent(LIBRARY))
    if request.param == "installed":
        (root / "acme-1.0.dist-info").mkdir()
    return lambda source: start.python(source, env=os.environ | {"PYTHONPATH": str(root)})


def with_rules(start, job, rules):
    (path := start.folder / "acme.toml").write_text(rules)
    return once(job.pid, "--threshold", "2s", "--rules", path)


def only_finding(start, job, rules):
    (finding,) = eventually(lambda: with_rules(start, job, rules)["findings"])
    return finding


SOLVES = """
    def solve(problem):
        print("ready", flush=True)
        while True:
            problem = problem
    solve(7)
"""


def test_a_call_that_a_rule_names_has_to_finish_unless_it_is_known_to_be_work(start):
    job = start.python(SOLVES)
    frame = f'frame = "{Path(job.args[-1]).stem}:solve"\n'
    task = f'[[task]]\n{frame}instance = "problem"\nwhat = "one solve"\n'
    assert "has been in one solve for" in only_finding(start, job, task)["summary"]
    report = with_rules(start, job, f'{task}[[work]]\n{frame}result = "it converges."\n')
    assert (report["findings"], report["progress"]["state"]) == ([], "moving")


@pytest.mark.parametrize("rules", [BY_THREAD, BY_METHOD], ids=["provider", "ended_by"])
def test_a_rule_leads_to_the_stuck_thread(start, acme, rules):
    job = acme(TAKES.format(fault="time.sleep(600)"))
    finding = only_finding(start, job, rules + 'advice = "Ask the post office."\n')
    (culprit,), (waiter,) = finding["culprits"], finding["waiters"]
    assert (finding["kind"], culprit["name"], culprit["location"]["line"]) == ("stall", "courier", FAULT_LINE)
    assert (waiter["tid"], waiter["wait"]["kind"], waiter["wait"]["what"]) == (job.pid, "custom", "a letter")
    assert finding["advice"][0] == "Ask the post office."
    assert with_rules(start, job, rules)["findings"] != [], "a loop that counts its rounds was taken to be moving"
    assert once(job.pid, "--threshold", "2s")["findings"] == [], "the rule has taught it nothing"


def test_a_provider_that_has_ended_abandons_the_wait(start, acme):
    finding = only_finding(start, acme(TAKES.format(fault="return")), BY_THREAD)
    assert (finding["kind"], [(c["name"], c["gone"]) for c in finding["culprits"]]) == (
        "abandoned",
        [("courier", True)],
    )


@pytest.mark.parametrize("rules", [BY_THREAD, BY_METHOD, WAIT], ids=["provider", "ended_by", "nobody"])
def test_the_healthy_twin_raises_no_alarm(start, acme, rules):
    (path := start.folder / "acme.toml").write_text(rules)
    tracer = start.watch(acme(TAKES.format(fault="pass")).pid, "--threshold", "2s", "--rules", path)
    time.sleep(7)
    assert stop(tracer)[0] == 0
    reports = [tracer.first, *map(json.loads, iter(tracer.out.next, ""))]
    assert [finding["summary"] for report in reports for finding in report["findings"]] == []


def test_a_key_leads_to_the_process_that_has_the_request_and_is_saved(start, acme):
    job = acme(CALLS)
    (culprit,) = only_finding(start, job, BY_KEY)["culprits"]
    assert (culprit["pid"], culprit["location"]["function"]) == (min(runner.descendants(job.pid)), "stuck")
    saved = start.folder / "saved.json"
    torchbpf("dump", "--pid", job.pid, "--threshold", "2s", "--rules", start.folder / "acme.toml", "-o", saved)
    (finding,) = json.loads(torchbpf("analyze", "--format", "json", saved).stdout)["findings"]
    assert [entry["pid"] for entry in finding["culprits"]] == [culprit["pid"]]


def test_a_rule_that_no_longer_fits_is_a_gap(start, acme):
    job = acme(TAKES.format(fault="time.sleep(600)"))
    rules = '\n[[wait]]\nframe = "acme.mail:Mailbox.take"\nprovider = "self.postman"\n'
    report = eventually(lambda: (found := with_rules(start, job, rules))["gaps"] and found)
    (gap,) = report["gaps"]
    assert (report["status"], gap["code"]) == (3, "rule_does_not_fit")
    assert "acme.toml:2" in gap["message"] and "Mailbox keeps no attribute postman" in gap["message"]


def test_a_bad_rule_stops_the_command_before_the_job_starts(start):
    (path := start.folder / "acme.toml").write_text(WAIT + "provder = 'self.courier'\n")
    assert_refused(torchbpf("run", "--rules", path, "--", "touch", start.folder / "ran"), f"{path}:5: 'provder'")
    assert_refused(torchbpf("watch", "--rules", start.folder / "none.toml", "--pid", os.getpid()), "none.toml")
    assert not (start.folder / "ran").exists()


def test_only_an_installed_package_is_not_the_users_code(start, acme, request):
    job = acme(TAKES.format(fault="time.sleep(600)"))
    expected = "job1.py" if request.node.callspec.params["acme"] == "installed" else "mail.py"
    main = once(job.pid, "--threshold", "1s")["progress"]["threads"][0]
    assert Path(main["location"]["file"]).name == expected


@pytest.mark.torch
def test_pytorch_built_from_source_is_not_the_users_code(start):
    (tree := start.folder / "pytorch").mkdir()
    package = Path(runner.torch_facts(PYTHON)["library"]).parents[1]
    if sys.executable != PYTHON and not (package / "_tensor.py").exists():
        pytest.skip("this PyTorch keeps its libraries apart from its package")
    (tree / "torch").symlink_to(package)
    (tree / "nvidia").symlink_to(package.with_name("nvidia"))
    source = """
        import time, torch
        class Data(torch.utils.data.Dataset):
            def __len__(self): return 8
            def __getitem__(self, index):
                print("ready", flush=True); time.sleep(600)
        for batch in torch.utils.data.DataLoader(Data(), num_workers=1): pass
    """
    job = start.python(source, env=os.environ | {"PYTHONPATH": str(tree)})
    (finding,) = eventually(lambda: once(job.pid, "--threshold", "2s", "--stacks")["findings"])
    (waiter,) = [entry for entry in finding["waiters"] if entry["tid"] == job.pid]
    assert (waiter["wait"]["kind"], Path(waiter["location"]["file"]).name) == ("loader_batch", "job1.py")


@pytest.mark.parametrize("name", ["done", "pretrain_step", "entries", "attempts"])
def test_a_counter_shows_progress_whatever_it_is_called(start, name):
    source = f"""
        import time
        def train():
            {name} = 0
            print("ready", flush=True)
            while True:
                {name} += 1; time.sleep(0.05)
        train()
    """
    assert once(start.python(source).pid, "--threshold", "2s")["progress"]["state"] == "moving"


def test_under_sudo_a_rule_file_is_read_with_the_callers_rights(start):
    (secret := start.folder / "secret").write_text("password = 1\n")
    secret.chmod(0o600)
    sudo = os.environ | {"SUDO_UID": str(NOBODY), "SUDO_GID": str(NOBODY)}
    result = torchbpf("dump", "-o", "-", "--rules", secret, "--pid", os.getpid(), env=sudo)
    assert_refused(result, "Permission denied")
    assert "password" not in result.stderr


def test_a_library_that_has_renamed_what_is_read_of_it_is_a_gap(start):
    source = """
        import multiprocessing.pool, time
        result = multiprocessing.pool.ThreadPool(1).apply_async(time.sleep, (600,))
        result._number = result.__dict__.pop("_job")
        print("ready", flush=True)
        result.wait()
    """
    job = start.python(source)
    (gap,) = eventually(lambda: once(job.pid, "--threshold", "1s")["gaps"])
    assert gap["code"] == "rule_does_not_fit" and "multiprocessing.toml:" in gap["message"]
