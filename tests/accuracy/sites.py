"""Finds the statements of a distributed program at which a difference in data can change a rank's collectives."""

from __future__ import annotations

import ast
import enum
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import planting
from catalogue import Program
from drawing import Visit
from planting import Place


class Use(enum.Enum):
    SKIP = "skips a statement"
    ADD = "adds a collective"
    REPEAT = "repeats a statement"
    CONTINUE = "skips the rest of a step"
    BREAK = "leaves a loop"
    RETURN = "returns early"
    RESIZE_LOOP = "changes a loop's length"
    RESIZE_DATASET = "changes a dataset's length"


@dataclass(frozen=True)
class Site:
    use: Use
    place: Place
    # How often each rank comes there in a healthy run.
    visits: int
    # Of a loop each time that it runs, or a dataset's batches.
    passes: int = 0
    items_per_batch: int = 1


Finder = Callable[[ast.Module], list[Site]]


def communicates(node: ast.AST, names: set[str]) -> bool:
    for call in (call for call in ast.walk(node) if isinstance(call, ast.Call)):
        name = call.func.attr if isinstance(call.func, ast.Attribute) else ast.unparse(call.func)
        if name in names or any(keyword.arg == "sync_dist" for keyword in call.keywords):
            return True
    return False


def communicating_names(tree: ast.Module) -> set[str]:
    """PyTorch's calls that issue a collective, and the program's functions that lead to one."""
    names = planting.COLLECTIVES | {"backward", "reduce"}
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    while more := {function.name for function in functions if communicates(function, names)} - names:
        names |= more
    return names


def uses(place: Place, names: set[str], loop_bodies: list[list[ast.stmt]]) -> Iterator[Use]:
    statement = place.statement
    if communicates(statement, names):
        yield Use.ADD
        if isinstance(statement, ast.Expr):
            yield Use.SKIP
            # A graph can be walked backward only once.
            if planting.method_called(statement) != "backward":
                yield Use.REPEAT
    if any(communicates(later, names) for later in place.block[place.block.index(statement) :]):
        if place.block in loop_bodies:
            yield from (Use.CONTINUE, Use.BREAK)
        # A rank that returns from its outermost function exits, and the others raise.
        if place.block is place.function.body and not communicates(place.function, {"destroy_process_group"}):
            yield Use.RETURN


def find(program: Program, survey: list[Visit], steps: int, tree: ast.Module) -> list[Site]:
    places, names = list(planting.places(tree)), communicating_names(tree)
    seen = Counter((visit.place, visit.rank) for visit in survey)
    counts = [{seen[index, rank] for rank in range(program.ranks)} for index in range(len(places))]
    visits = {place.statement: max(count) for place, count in zip(places, counts) if len(count) == 1}
    loop_bodies = [node.body for node in ast.walk(tree) if isinstance(node, ast.For)]
    found = []
    for place in places:
        statement = place.statement
        if place.function.name == "__len__":
            found.append(Site(Use.RESIZE_DATASET, place, 1, steps // program.batch_size, program.batch_size))
        elif count := visits.get(statement):
            found += [Site(use, place, count) for use in uses(place, names, loop_bodies)]
            if isinstance(statement, ast.For) and communicates(statement, names):
                passes = visits[statement.body[0]] // count
                found += [Site(Use.RESIZE_LOOP, place, count, passes)] * (passes > 1)
    return found
