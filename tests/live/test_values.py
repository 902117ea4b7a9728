"""What is read of a thread's values, loops and branches. The matrix runs the plain ones on each supported Python."""

import os
import re
import subprocess

import pytest
import snapshot_files
from support import PYTHON, once, torchbpf

# A process that was started as a rank is read as one, also without PyTorch.
AS_A_RANK = os.environ | {"RANK": "0", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}

KINDS = """
    import collections, enum, os, pathlib, types
    LIMIT = 40
    class Stage(enum.Enum):
        FIT = 1
    class Slots:
        __slots__ = ("size",)
    class Trainer:
        every = 7
        def __init__(self):
            self._steps, self.stage, self.slots = -12, Stage.FIT, Slots()
            self.slots.size = 3
            inner = types.SimpleNamespace(done=False, deeper=types.SimpleNamespace(n=1))
            self.state = types.SimpleNamespace(inner=inner)
            self.items, self.password, self.title = [1001, 1002], 987654, "a private title"
        @property
        def steps(self):
            return self._steps
        @property
        def doubled(self):
            return self._steps * 2
        def __len__(self):
            return len(self.items)
    class Odd(list):
        def __len__(self):
            return 2 * list.__len__(self)
    def work(trainer, shared):
        huge, loss, labels, rate = 1 << 80, float("nan"), None, 0.125
        sizes = {1, 2, 3}, collections.deque([1, 2]), range(0, 10, 2), Odd([1])
        group, queue, span, odd = sizes
        config, users = dict(epochs=5, unnamed=6), dict(ada=36)
        url, path = "https://ada:hunter2@example.org/data?key=1", pathlib.Path("/data/shard-7.tar")
        if config["epochs"] + trainer.steps + trainer.doubled + trainer.every > LIMIT or labels or loss < rate:
            return lambda: shared
        print("ready", flush=True); os.read(0, bool(url and str(path) and trainer.title))
    work(Trainer(), 99)
"""


def saved(start, job, *arguments):
    """The main thread, with its values and decisions looked up, and the whole file."""
    path = start.folder / "snapshot.json"
    result = torchbpf("dump", "--pid", job.pid, "--threshold", "1s", "-o", path, *arguments)
    assert result.returncode == 0, result.stderr
    snapshot = snapshot_files.load(path.read_text())
    thread = next(thread for thread in snapshot["looks"][-1]["threads"] if thread["tid"] == job.pid)
    tables = {name: [snapshot[name][number] for number in thread.get(name, [])] for name in ("values", "decisions")}
    return thread | tables, path.read_text()


def texts(thread, aspect):
    return {value["path"]: value["text"] for value in thread["values"] if value["aspect"] == aspect}


def asks(question):
    return subprocess.check_output([PYTHON, "-c", f"import sys, sysconfig; print({question})"], text=True) == "True\n"


@pytest.mark.python
def test_each_kind_of_value_is_read_and_no_other(start):
    thread, file = saved(start, start.python(KINDS, env=AS_A_RANK))
    numbers = {"LIMIT": "40", "shared": "99", "config['epochs']": "5"}
    attributes = {"_steps": "-12", "steps": "-12", "every": "7", "stage": "Stage.FIT", "slots.size": "3"}
    attributes["state.inner.done"] = "False"
    values = texts(thread, "value")
    assert {path: text for path, text in values.items() if not path.startswith(("trainer.", "os."))} == numbers
    assert {path[8:]: text for path, text in values.items() if path.startswith("trainer.")} == attributes
    lengths = texts(thread, "length")
    assert [lengths.get(name) for name in ("group", "queue", "span", "trainer", "odd")] == ["3", "2", "5", "2", None]
    assert texts(thread, "is_finite") == {"loss": "False", "rate": "True"}
    assert texts(thread, "is_none")["labels"] == "True"
    assert texts(thread, "place") == {"url": "https://example.org", "path": "/data/shard-7.tar"}
    assert not re.search(r"hunter2|private title|\"(987654|1001|0\.125)\"|'ada'", file)


@pytest.mark.python
def test_locals_are_saved_and_shown_only_on_request(start):
    job = start.python(KINDS)
    assert texts(saved(start, job)[0], "local") == {}
    variables = texts(saved(start, job, "--locals")[0], "local")
    assert variables["config"] == "{'epochs': 5, 'unnamed': 6}"
    assert variables["url"] == "'https://ada:***@example.org/data?key=***'"
    assert [variables[name] for name in ("rate", "labels", "shared", "LIMIT")] == ["0.125", "None", "99", "40"]
    assert variables["trainer"] == "<Trainer of length 2>"
    assert "rate = 0.125" in torchbpf("analyze", "--locals", start.folder / "snapshot.json").stdout
    assert "rate = 0.125" not in torchbpf("analyze", start.folder / "snapshot.json").stdout
    report = once(job.pid, "--locals", "--threshold", "1s")
    frames = report["progress"]["threads"][0]["locals"]
    assert [frame["frame"]["function"] for frame in frames] == ["work", "<module>"]
    assert {"name": "rate", "value": "0.125"} in frames[0]["variables"]


@pytest.mark.python
def test_each_loop_has_its_own_position(start):
    source = """
        import os
        def work():
            with open(__file__) as own:
                for epoch in range(5):
                    for index, word in enumerate(["a", "b", "c", "d"], 10):
                        for item in (one for one in (1, 2, 3) if one > 1):
                            while epoch == 1 and index == 12:
                                for left, right in zip((1, 2), "xy"):
                                    try:
                                        raise ValueError
                                    except ValueError:
                                        for last in (7, 8, 9):
                                            print("ready", flush=True); os.read(0, 1)
            raise TimeoutError
        work()
    """
    branches = saved(start, start.python(source, env=AS_A_RANK))[0]["branches"]
    found = [(one["line"], one["kind"], one.get("taken"), one.get("left")) for one in reversed(branches)]
    # From 3.12 a range keeps only what is left of it.
    assert found == [
        (4, "loop", None if asks("sys.version_info >= (3, 12)") else 2, 3),
        (5, "loop", 3, 1),
        (6, "loop", None, None),
        (7, "loop", None, None),
        (8, "loop", 1, None),
        *[one for one in found if one[0] == 11],
        (12, "loop", 1, 2),
    ]
    assert next(one["uses"] for one in branches if one["line"] == 7) == ["epoch", "index"]


@pytest.mark.python
def test_the_arms_that_have_run_are_told_from_those_that_have_not(start):
    source = """
        import os
        def step(number):
            if number == 30:
                return abs(number)
            if number < 0:
                return abs(number)
            try:
                return 1 // (number - 35)
            except ZeroDivisionError:
                pass
            try:
                return abs(number)
            except KeyError:
                pass
        for number in range(40):
            step(number)
        print("ready", flush=True); os.read(0, 1)
    """
    decisions = saved(start, start.python(source, env=AS_A_RANK))[0]["decisions"]
    ran = {(one["line"], arm["line"]): arm.get("ran", False) for one in decisions for arm in one.get("arms", [])}
    if asks("sys.version_info < ((3, 14) if sysconfig.get_config_var('Py_GIL_DISABLED') else (3, 11))"):
        assert ran == {}
    else:
        assert [ran[place] for place in [(3, 4), (5, 6), (9, 9), (13, 13)]] == [True, False, True, False]


@pytest.mark.python
def test_what_decides_on_a_collective_is_found_in_functions_that_have_returned(start):
    source = """
        import os
        def share(group, items):
            for item in items:
                if item is None:
                    continue
                if item < 0:
                    raise ValueError
                if item > 9:
                    print(item)
                group.all_reduce(item)
                if item == 5:
                    break
        def step(group, items, left=2):
            while left > 0:
                left -= 1
            for item in items:
                print(item)
            try:
                items = sorted(items)
            except TypeError:
                return
            with open(__file__):
                if items:
                    share(group, items)
                else:
                    group.barrier()
        step(None, [1, None])
        print("ready", flush=True); os.read(0, 1)
    """
    decisions = saved(start, start.python(source, env=AS_A_RANK))[0]["decisions"]
    found = {one["line"]: (one["kind"], one["collectives"]) for one in decisions if "collectives" in one}
    assert found == {
        3: ("loop", [10]),
        4: ("test", [10]),
        11: ("test", [10]),
        20: ("handler", [24, 26]),
        23: ("test", [24, 26]),
    }
    assert [one["line"] for one in decisions if one.get("each_way_has_one")] == [23]


@pytest.mark.python
def test_objects_that_change_while_they_are_read_give_only_values_that_they_had(start):
    """Each name has numbers of its own, so that one which was freed and used again under another would show."""
    source = """
        import itertools, os, threading
        class Box:
            def __init__(self):
                self.steady = 5
        def change(box):
            for turn in itertools.count():
                box.first = 1000 + turn % 1000
                box.items = [0] * (20 + turn % 10)
                box.inner = Box()
                box.inner.second = 3000 + turn % 1000
                setattr(box, f"extra{turn % 50}", 7000 + turn % 1000)
                if hasattr(box, f"extra{(turn + 25) % 50}"):
                    delattr(box, f"extra{(turn + 25) % 50}")
        def work(box, quiet):
            threading.Thread(target=change, args=(box,), daemon=True).start()
            print("ready", flush=True); os.read(0, 1)
        work(Box(), Box())
    """
    job = start.python(source, env=AS_A_RANK)
    possible = {"steady": [5], "first": range(1000, 2000), "second": range(3000, 4000), "extra": range(7000, 8000)}
    possible["items"] = range(20, 30)
    for _ in range(8):
        thread = saved(start, job)[0]
        values = texts(thread, "value") | texts(thread, "length")
        assert values["quiet.steady"] == "5"
        for path, text in values.items():
            assert int(text) in possible[path.split(".")[-1].rstrip("0123456789")], path


@pytest.mark.python
def test_objects_that_are_made_to_keep_it_busy_are_read_within_a_budget(start):
    """Without a bound, each of these paths would have 60,000 attributes searched six times in each of 90 frames."""
    source = """
        import os
        class Wide:
            pass
        wide = Wide()
        vars(wide).update({f"field{number}": number for number in range(60_000)}, last=wide)
        line = "    if depth < 0: print(" + "wide.last.last.last.last.last.last, " * 200 + ")\\n"
        exec(compile("def down(depth):\\n" + line + "    down(depth - 1) if depth else stay()", __file__, "exec"))
        def stay():
            print("ready", flush=True); os.read(0, 1)
        down(90)
    """
    thread, file = saved(start, start.python(source, env=AS_A_RANK))
    assert '"claim"' in file
    assert thread["values"] == [], "what lies beyond the budget is not guessed at"


@pytest.mark.torch
def test_shapes_and_the_lengths_of_loaders_are_read_and_no_data(start):
    source = """
        import os, numpy, torch
        from torch.utils.data import DataLoader, Subset, TensorDataset
        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.blocks = torch.nn.ModuleList([torch.nn.Identity(), Stuck()])
            def forward(self, x):
                return self.blocks[1](x)
        class Stuck(torch.nn.Module):
            def forward(self, x):
                print("ready", flush=True); os.read(0, 1)
        def work():
            data, scalar, empty = TensorDataset(torch.full((26, 3), 424242)), torch.tensor(424242), torch.ones(0, 4)
            array, index, size = numpy.full((2, 5), 424242), numpy.int64(17), empty.shape
            plain, shuffled = DataLoader(data, 4), DataLoader(Subset(data, range(23)), 4, True, drop_last=True)
            for batch in plain:
                if len(batch[0]) < 4:
                    Model()({"labels": batch[0]})
        work()
    """
    thread, file = saved(start, start.python(source, env=AS_A_RANK), "--locals")
    shapes, lengths, values = (texts(thread, aspect) for aspect in ("shape", "length", "value"))
    assert [shapes[path] for path in ("scalar", "empty", "array")] == ["()", "(0, 4)", "(2, 5)"]
    assert shapes["batch[0]"] == shapes["x['labels']"] == "(2, 3)"
    assert [lengths[path] for path in ("data", "plain", "shuffled")] == ["26", "7", "5"]
    assert (values["index"], values["size"]) == ("17", "(0, 4)")
    assert [branch["taken"] for branch in thread["branches"] if branch["kind"] == "loop"] == [7]
    assert thread["submodule"] == "blocks.1"
    assert "424242" not in file


@pytest.mark.python
def test_a_deadlock_says_where_each_lock_was_taken(start):
    source = """
        import contextlib, threading
        first, second = threading.Lock(), threading.RLock()
        both = threading.Barrier(2, lambda: print("ready", flush=True))
        def then_take(lock):
            both.wait()
            with lock: pass
        def other():
            with contextlib.nullcontext():
                try:
                    with second:
                        then_take(first)
                except KeyError:
                    pass
        threading.Thread(target=other).start()
        with first:
            try:
                raise ValueError
            except ValueError:
                with contextlib.nullcontext():
                    then_take(second)
    """
    why = sorted(reason["text"] for reason in once(start.python(source).pid)["findings"][0]["why"])
    known = ["Lock 'first' was taken at line 15", "RLock 'second' was taken at line 10"]
    assert why == (known if asks("sys.version_info >= (3, 10)") else [])
