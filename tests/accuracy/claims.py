"""Checks an entry of `why` against what the ranks say of themselves. docs/accuracy.md states the rules."""

from __future__ import annotations

import ast
import enum
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from outcomes import Json

# What witness.py answers, by rank.
Testimony = dict[int, Json]
Function = (ast.FunctionDef, ast.AsyncFunctionDef)
Loop = (ast.For, ast.AsyncFor, ast.While)
VALUE = re.compile(r"-?\d+|True|False|None|\([\d, ]*\)|\w+\.\w+")
COUNT = re.compile(r"(\d+)( left)?")


class Verdict(enum.Enum):
    TRUE = "true"
    FALSE = "false"
    UNCHECKED = "unchecked"


class Untrue(Exception):
    """The truth contradicts the entry."""


class Unknown(Exception):
    """The truth does not settle it."""


@dataclass(frozen=True)
class Truth:
    ranks: Testimony
    # From a second run under `sys.settrace`, if one was needed and it hung at the same lines.
    traced: Testimony = field(default_factory=dict)


@dataclass(frozen=True)
class Test:
    """An `if`, a loop or a handler, with the nodes around it, the innermost first."""

    node: ast.If | ast.For | ast.AsyncFor | ast.While | ast.ExceptHandler
    around: tuple[ast.AST, ...]

    @property
    def header(self) -> range:
        return range(self.node.lineno, max(self.node.body[0].lineno, self.node.lineno + 1))

    def enclosing(self, kinds: tuple[type, ...]) -> ast.AST | None:
        return next((node for node in self.around if isinstance(node, kinds)), None)


def tests_in(node: ast.AST, around: tuple[ast.AST, ...] = ()) -> Iterator[Test]:
    if isinstance(node, (ast.If, ast.ExceptHandler, *Loop)):
        yield Test(node, around)
    for child in ast.iter_child_nodes(node):
        yield from tests_in(child, (node, *around))


def find_test(location: Json) -> Test:
    try:
        tree = ast.parse(Path(location["file"]).read_text())
    except (OSError, SyntaxError, ValueError) as error:
        raise Unknown(f"its source cannot be read: {error}") from None
    line = location["line"]
    for test in tests_in(tree):
        if line in test.header:
            return test
    within_a_line = (ast.IfExp, ast.BoolOp, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp, ast.Assert)
    nodes = [node for node in ast.walk(tree) if isinstance(node, within_a_line) or type(node).__name__ == "Match"]
    if line in lines_of(*nodes):
        raise Unknown("its test is not an `if`, a loop or a handler")
    raise Untrue(f"line {line} has no test")


def lines_of(*nodes: ast.AST | None) -> set[int]:
    spans = [(getattr(node, "lineno", 1), getattr(node, "end_lineno", 0)) for node in nodes]
    return {line for first, last in spans for line in range(first, last + 1)}


def passed_by(test: Test, arm: list[ast.stmt]) -> set[int]:
    """The lines after the test that a jump in this arm leaves out."""
    nodes = [node for statement in arm for node in ast.walk(statement)]
    scope = None
    if any(isinstance(node, (ast.Return, ast.Raise)) for node in nodes):
        scope = test.enclosing(Function)
    elif any(isinstance(node, (ast.Continue, ast.Break)) for node in nodes):
        scope = test.enclosing(Loop)
    return {line for line in lines_of(scope) if line > (test.node.end_lineno or 0)}


def regions(test: Test) -> list[set[int]]:
    """The sets of lines that `in` can mean, because the entry does not say which arm it is about."""
    node, body = test.node, lines_of(*test.node.body)
    if isinstance(node, Loop):
        return [body | set(test.header)]
    other = node.orelse if isinstance(node, ast.If) else []
    arms = [body, lines_of(*other), body | passed_by(test, other), lines_of(*other) | passed_by(test, node.body)]
    if any(isinstance(statement, (ast.Break, ast.Return)) for statement in node.body):
        # The next pass of the loop comes after the test too.
        arms.append(arms[-1] | lines_of(test.enclosing(Loop)) - body)
    return [arm for arm in (*arms, body | lines_of(*other)) if arm]


def short_name(location: Json) -> str:
    return str(location["function"].rpartition(".")[2])


def frames_at(location: Json, ranks: Testimony, rank: int) -> list[Json]:
    if rank not in ranks:
        raise Unknown(f"rank {rank} did not answer")
    place = location["file"], short_name(location)
    return [frame for frame in ranks[rank]["frames"] if (frame["file"], frame["function"]) == place]


def frames_around(test: Test, location: Json, ranks: Testimony, rank: int) -> list[Json]:
    function = test.enclosing(Function)
    frames = frames_at(location | {"function": getattr(function, "name", "<module>")}, ranks, rank)
    return [frame for frame in frames if not function or frame["line"] in lines_of(function)]


def claims_of(entry: Json) -> list[tuple[int, str]]:
    return [(rank, value["text"]) for value in entry["values"] for rank in value["ranks"]]


def check_value(entry: Json, rank: int, text: str, truth: Truth) -> None:
    try:
        ast.parse(entry["name"], mode="eval")
    except SyntaxError:
        raise Unknown("its name is not an expression") from None
    answers = [frame["values"][entry["name"]] for frame in frames_at(entry["location"], truth.ranks, rank)]
    if any(answer.get("text") == text for answer in answers):
        return
    if not VALUE.fullmatch(text):
        raise Unknown(f"{text!r} is no known spelling of a value")
    raise Untrue(f"rank {rank} has {[*answers] or 'no such frame'}, not {text}")


def check_sides(entry: Json, truth: Truth) -> None:
    location, test = entry["location"], find_test(entry["location"])
    sides = [(rank, text != "out") for rank, text in claims_of(entry) if text in ("in", "out")]
    lines = {rank: [frame["line"] for frame in frames_around(test, location, truth.ranks, rank)] for rank, _ in sides}
    for region in regions(test):
        if all(inside in ([line in region for line in lines[rank]] or [False]) for rank, inside in sides):
            return
    if not isinstance(test.node, Loop) and any(line in test.header for at in lines.values() for line in at):
        raise Unknown("a rank is on the test's own line")
    raise Untrue(f"in that function the ranks are at the lines {lines}")


def length_of(test: Test) -> str | None:
    """An expression for the loop's whole length, if evaluating it again can change nothing."""

    def length(node: ast.expr) -> str | None:
        name = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
        if isinstance(node, ast.Call) and name in ("enumerate", "zip", "itertools.islice"):
            parts = [length(argument) for argument in (node.args if name == "zip" else node.args[:1])]
            parts += [ast.unparse(stop) for stop in node.args[1:] if name == "itertools.islice"]
            return f"min([{', '.join(map(str, parts))}])" if all(parts) else None
        calls = {ast.unparse(call.func) for call in ast.walk(node) if isinstance(call, ast.Call)}
        return f"len({ast.unparse(node)})" if calls <= {"range", "len"} else None

    return length(test.node.iter) if isinstance(test.node, ast.For) else None


def items_given(test: Test, trail: list[int]) -> int:
    """How often the frame has gone from the loop's header into its body, since it last came to the loop."""
    inside = lines_of(test.node)
    start = max((n + 1 for n, line in enumerate(trail) if line not in inside), default=0)
    return sum(a in test.header and b not in test.header for a, b in zip(trail[start:], trail[start + 1 :]))


def check_count(entry: Json, rank: int, text: str, truth: Truth) -> None:
    location, test, claim = entry["location"], find_test(entry["location"]), COUNT.fullmatch(text)
    if not claim or not isinstance(test.node, ast.For):
        raise Unknown(f"{text!r} is no known spelling of a side or a position")
    if not any(frame["line"] in lines_of(test.node) for frame in frames_around(test, location, truth.ranks, rank)):
        raise Untrue(f"rank {rank} is not in that loop")
    counts = []
    for frame in frames_around(test, location, truth.traced, rank):
        length = frame["values"].get(length_of(test), {}).get("text")
        if not frame["trail"] or (claim[2] and length is None):
            raise Unknown("the loop's position or length cannot be told")
        given = items_given(test, frame["trail"])
        counts.append(int(length) - given if claim[2] else given)
    if int(claim[1]) not in counts:
        raise Untrue(f"rank {rank} has {counts}, not {text}")


def check_earlier(entry: Json, rank: int, text: str, truth: Truth) -> None:
    find_test(entry["location"])
    arms = {said: int(said[4:]) for _, said in claims_of(entry) if re.fullmatch(r"ran \d+", said)}
    if rank not in truth.traced or text not in (*arms, "no sign"):
        raise Unknown(f"no trace of rank {rank} settles {text!r}")
    ran = set(truth.traced[rank]["ran"][entry["location"]["file"]])
    if text in arms and arms[text] not in ran:
        raise Untrue(f"rank {rank} never ran line {arms[text]}")
    if text == "no sign" and (also := ran & set(arms.values())):
        raise Untrue(f"rank {rank} ran line {min(also)} too")


def is_checkable(entry: Json) -> bool:
    known = entry.get("kind") in ("branch", "loop", "earlier_branch") or (
        entry.get("kind") == "value" and "name" in entry
    )
    return bool(known and entry.get("location") and entry.get("values"))


def needs_trace(entry: Json) -> bool:
    counts = is_checkable(entry) and entry["kind"] == "loop" and any(COUNT.fullmatch(t) for _, t in claims_of(entry))
    return counts or (is_checkable(entry) and entry["kind"] == "earlier_branch")


def questions(why: list[Json]) -> list[list[str]]:
    """What the ranks must evaluate: a file, a function and an expression each."""
    asked = []
    for entry in filter(is_checkable, why):
        location = entry["location"]
        try:
            name = entry["name"] if entry["kind"] == "value" else needs_trace(entry) and length_of(find_test(location))
        except (Unknown, Untrue):
            continue
        asked += [[location["file"], short_name(location), name]] if name else []
    return asked


def check_claim(entry: Json, rank: int, text: str, truth: Truth) -> None:
    if entry["kind"] == "value":
        check_value(entry, rank, text, truth)
    elif entry["kind"] == "earlier_branch":
        check_earlier(entry, rank, text, truth)
    elif text in ("in", "out"):
        check_sides(entry, truth)
    else:
        check_count(entry, rank, text, truth)


def check(entry: Json, truth: Truth) -> tuple[Verdict, str]:
    """An entry is false if what it says of any rank is, and true only if all that it says is."""
    if not is_checkable(entry):
        return Verdict.UNCHECKED, "it has no fields that can be checked"
    result = Verdict.TRUE, ""
    for rank, text in claims_of(entry):
        try:
            check_claim(entry, rank, text, truth)
        except Untrue as error:
            return Verdict.FALSE, str(error)
        except Unknown as error:
            result = Verdict.UNCHECKED, str(error)
    return result
