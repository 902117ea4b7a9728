"""Rewrites a distributed program so that a difference in data sends its ranks apart.

Every rank runs the same code. What differs is a file of records that each rank reads, or the seed of its generator.
"""

from __future__ import annotations

import ast
import enum
import json
import random
import re
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from planting import Place
from sites import Finder, Site, Use


class Kind(enum.Enum):
    LENGTH = "a length"
    FLAG = "a flag"
    EXCEPTION = "a caught exception"
    DRAW = "a random draw"


@dataclass(frozen=True)
class Difference:
    source: str
    # The text of each rank's file, by its name.
    files: dict[str, str]
    ranks: int
    # Those whose data is unusual. It is empty if no data is the usual one.
    odd: frozenset[int]
    # Of the planted tests, loops and handlers.
    lines: frozenset[int]
    # Of the variables, attributes and keys that hold the data.
    names: frozenset[str]
    counter: str | None
    # For a dataset of another length: each rank's number of items, and its number of batches.
    lengths: tuple[tuple[int, ...], ...]
    description: str


@dataclass(frozen=True)
class Field:
    """A field of a record. In the code, `{}` is the field or what was made of it."""

    names: str
    usual: Callable[[random.Random], Any]
    unusual: Any
    load: str
    # For a flag, the tests that hold for unusual and for usual data. For an exception, its type.
    tests: tuple[str, ...]


def numbers(generator: random.Random, count: int | None = None) -> list[int]:
    return [generator.randrange(100) for _ in range(generator.randint(1, 6) if count is None else count)]


MISSING = object()
LISTS = "boxes spans entities captions regions pairs neighbours segments"
FLAGS = [
    Field("usable annotated aligned verified", lambda _: True, False, "{}", ("not {}", "{}")),
    Field("truncated padded synthetic flagged", lambda _: False, True, "{}", ("{}", "not {}")),
    Field("n_tokens width duration_ms n_nodes", lambda g: g.randint(20, 500), 731, "{}", ("{} > 512", "{} <= 512")),
    Field("n_positive n_valid n_matched", lambda g: g.randint(1, 9), 0, "{}", ("{} == 0", "{} > 0")),
    Field("depth_map transcript keypoints teacher_ids", numbers, None, "{}", ("{} is None", "{} is not None")),
    Field(LISTS, numbers, [], "{}", ("not {}", "{}")),
    Field(LISTS, numbers, [], "{}", ("len({}) == 0", "len({}) > 0")),
    Field(LISTS, numbers, [], "torch.tensor({})", ("{}.numel() == 0", "{}.shape[0] > 0")),
    Field("reward gain energy", lambda g: g.random(), "nan", "float({})", ("math.isnan({})", "math.isfinite({})")),
    Field(
        "penalty aux_term advantage",
        lambda g: g.random(),
        "inf",
        "torch.tensor(float({}))",
        ("not torch.isfinite({})", "torch.isfinite({})"),
    ),
    Field("modality origin task_type", lambda _: "text", "audio", "{}", ("{} != 'text'", "{} == 'text'")),
]
FAILURES = [
    Field("year class_id speaker", lambda g: str(g.randrange(2000)), "n/a", "int({})", ("ValueError", "Exception")),
    Field("caption annotation timestamp", lambda g: g.randrange(9), MISSING, "{}", ("KeyError", "Exception")),
    Field(LISTS, numbers, [], "sum({0}) / len({0})", ("ZeroDivisionError", "ArithmeticError")),
    Field(LISTS, lambda g: numbers(g, 8), [1] * 7, "torch.tensor({}).view(-1, 4)", ("RuntimeError", "Exception")),
    Field(
        "payload extras header", lambda _: "[1, 2]", "[1,", "json.loads({})", ("ValueError", "(OSError, ValueError)")
    ),
]
COLLECTIVES = [
    "dist.barrier()",
    "dist.broadcast(torch.zeros(2), 0)",
    "dist.all_reduce(torch.ones(1))",
    "dist.all_gather_object([None] * dist.get_world_size(), time.time())",
]
JUMPS = {Use.CONTINUE: "continue", Use.BREAK: "break", Use.RETURN: "return"}
BRANCH_USES = {Use.SKIP: 5, Use.ADD: 4, Use.CONTINUE: 4, Use.BREAK: 1, Use.RETURN: 2}
USES = {
    Kind.LENGTH: {Use.RESIZE_LOOP: 5, Use.RESIZE_DATASET: 6, Use.REPEAT: 1, Use.ADD: 2},
    Kind.FLAG: BRANCH_USES,
    Kind.EXCEPTION: {Use.SKIP: 5, Use.CONTINUE: 5, Use.RETURN: 2, Use.ADD: 1},
    Kind.DRAW: BRANCH_USES | {Use.REPEAT: 4},
}
IMPORTS = {name: f"import {name}" for name in ("collections", "functools", "itertools", "json", "math", "random")}
IMPORTS |= {"types": "import types", "dist": "import torch.distributed as dist"}
BRANCHES = (ast.If, ast.For, ast.ExceptHandler)
# A rank that has taken another path may come to the site more often than a healthy one.
SPARE_RECORDS = 50


def block(header: str, *body: str) -> str:
    return f"{header}:\n" + textwrap.indent("\n".join(filter(None, body)), "    ")


class Planter:
    """Writes one difference at one site. The methods return code, and note what else that code needs."""

    def __init__(self, source: str, site: Site, ranks: int, generator: random.Random) -> None:
        self.site, self.place, self.ranks, self.generator = site, site.place, ranks, generator
        self.taken = set(re.findall(r"\w+", source))
        self.odd = frozenset(generator.sample(range(ranks), 2 if ranks > 2 and self.chance(0.25) else 1))
        self.visit = generator.randrange(site.visits)
        self.in_helper = site.use in (Use.SKIP, Use.ADD, Use.REPEAT) and self.chance(0.35)
        self.definitions: list[str] = []
        self.prologue: list[str] = []
        self.files: dict[str, str] = {}
        self.names: set[str] = set()
        self.counter: str | None = None
        self.lengths: tuple[tuple[int, ...], ...] = ()
        self.planted: list[ast.AST] = []
        self.notes = [site.use.value, *["in a helper"] * self.in_helper]

    def chance(self, share: float) -> bool:
        return self.generator.random() < share

    def fresh(self, words: str) -> str:
        name = self.generator.choice([word for word in words.split() if word not in self.taken])
        self.taken.add(name)
        return name

    def data_name(self, words: str) -> str:
        self.names.add(name := self.fresh(words))
        return name

    def function(self, words: str, parameters: str, *body: str) -> str:
        """Defines it, and returns a call."""
        call = f"{self.fresh(words)}({parameters})"
        self.definitions.append(block(f"def {call}", *body))
        return call

    def record(self, key: str, usual: Callable[[int], Any], unusual: Any) -> str:
        """Writes the ranks' files, and returns a call that reads the next record. `usual` takes the record's number."""
        stem = self.generator.choice(["shard", "part", "manifest"])
        last = self.site.visits if self.chance(0.2) else self.visit
        for rank in range(self.ranks):
            values = [usual(number) for number in range(self.site.visits + SPARE_RECORDS)]
            if rank in self.odd:
                values[self.visit : last + 1] = [unusual] * (last + 1 - self.visit)
            records = [{} if value is MISSING else {key: value} for value in values]
            self.files[f"{stem}-{rank}.jsonl"] = "".join(json.dumps(record) + "\n" for record in records)
        self.notes.append(f"from pass {self.visit + 1} on" if last > self.visit else f"pass {self.visit + 1}")
        stream = self.cached("open_shard own_file sidecar", f"open(f'{stem}-{{dist.get_rank()}}.jsonl')")
        return self.function(
            "next_record read_entry fetch_info read_meta", "", f"return json.loads({stream}.readline())"
        )

    def cached(self, words: str, expression: str) -> str:
        call = self.function(words, "", f"return {expression}")
        self.definitions[-1] = "@functools.cache\n" + self.definitions[-1]
        return call

    def field(self, field: Field) -> tuple[str, str]:
        """Its name, and an expression that reads it."""
        name = self.data_name(field.names)
        return name, f"{self.record(name, lambda _: field.usual(self.generator), field.unusual)}[{name!r}]"

    def shared_object(self, attribute: str, value: str) -> str:
        owner = self.fresh("run_state context tracker session")
        self.definitions.append(f"{owner} = types.SimpleNamespace({attribute}={value})")
        return f"{owner}.{attribute}"

    def keep(self, name: str, expression: str) -> tuple[str, str]:
        """A statement that stores the value somewhere, and an expression for it afterwards."""
        where = self.generator.choices(["local", "attribute", "global"], [3, 2, 1])[0]
        self.notes.append(where)
        if where == "global":
            self.definitions.append(f"{name} = None")
            return self.function("refresh advance load_next", "", f"global {name}", f"{name} = {expression}"), name
        if where == "attribute":
            in_method = [argument.arg for argument in self.place.function.args.args[:1]] == ["self"]
            name = f"self.{name}" if in_method else self.shared_object(name, "None")
        return f"{name} = {expression}", name

    def condition(self, name: str, expression: str, test: str) -> tuple[str, str]:
        """The statement that prepares a test of the value, and the test."""
        if self.chance(0.65):
            setup, value = self.keep(name, expression)
            return setup, test.format(value)
        body = f"{name} = {expression}", f"return {test.format(name)}"
        call = self.function("decide inspect_next applies screen", "", *body)
        if self.chance(0.5):
            self.notes.append("tested by a call")
            return "", call
        return self.keep(self.data_name("verdict choice gate selected"), f"bool({call})")

    def traces(self, in_loader: bool = False) -> str:
        """What the unusual arm leaves behind: often nothing."""
        if self.chance(0.7):
            return "print('passing over a record')" if self.chance(0.3) else ""
        self.counter = name = self.fresh("dropped n_bad misses oddities n_other")
        self.notes.append("counted")
        if not (self.in_helper or in_loader) and self.chance(0.4):
            self.prologue.append(f"{name} = 0")
            return f"{name} += 1"
        if self.chance(0.5):
            return f"{self.shared_object(name, '0')} += 1"
        self.definitions.append(f"{(tally := self.fresh('tally totals meters'))} = collections.Counter()")
        return f"{tally}[{name!r}] += 1"

    @property
    def statement(self) -> str:
        return ast.unparse(self.place.statement)

    def unusual_arm(self) -> str:
        return JUMPS.get(self.site.use) or self.generator.choice(COLLECTIVES)

    def branch(self, name: str, expression: str, tests: tuple[str, ...]) -> list[str]:
        if self.site.use != Use.SKIP:
            setup, test = self.condition(name, expression, tests[0])
            return [setup, block(f"if {test}", self.traces(), self.unusual_arm())]
        if self.in_helper and self.chance(0.6):
            setup, test = self.condition(name, expression, tests[0])
            return [setup, block(f"if {test}", self.traces(), "return"), self.statement]
        setup, test = self.condition(name, expression, tests[1])
        traces = self.traces()
        return [setup, block(f"if {test}", self.statement), traces and block("else", traces)]

    def flag(self) -> list[str]:
        field = self.generator.choice(FLAGS)
        name, read = self.field(field)
        return self.branch(name, field.load.format(read), field.tests)

    def exception(self) -> list[str]:
        field = self.generator.choice(FAILURES)
        name, read = self.field(field)
        setup, value = ("", read) if field.unusual is MISSING else self.keep(name, read)
        load, result = field.load.format(value), self.fresh("parsed decoded converted prepared")
        handler = f"except {self.generator.choice(field.tests)}"
        parameter = value.split(".")[0] if setup else ""
        if self.chance(0.25):
            self.notes.append("caught in a loader that returns None")
            body = block("try", f"return {load}"), block(handler, self.traces(in_loader=True), "return None")
            self.names.add(result)
            setup += f"\n{result} = {self.function('try_load safe_parse', parameter, *body)}"
            if self.site.use == Use.SKIP:
                return [setup, block(f"if {result} is not None", self.statement)]
            return [setup, block(f"if {result} is None", self.unusual_arm())]
        if self.chance(0.5):
            load = self.function("decode convert preprocess", parameter, f"return {load}")
        if self.site.use == Use.SKIP:
            return [setup, block("try", f"{result} = {load}", self.statement), block(handler, self.traces() or "pass")]
        return [setup, block("try", f"{result} = {load}"), block(handler, self.traces(), self.unusual_arm())]

    def loop_body(self) -> str:
        return self.statement if self.site.use == Use.REPEAT else self.generator.choice(COLLECTIVES[1:])

    def seeded(self, accepts: Callable[[list[random.Random]], bool]) -> str:
        """A call that gives the rank's generator, with a seed that `accepts` takes."""
        seed = self.generator.randrange(10_000)
        while not accepts([random.Random(seed + rank) for rank in range(self.ranks)]):
            seed += 1
        return self.cached("local_rng own_generator sampler_rng", f"random.Random({seed} + dist.get_rank())")

    def draw(self) -> list[str]:
        visits = range(self.site.visits)
        if self.site.use == Use.REPEAT:
            self.odd = frozenset()
            rng = self.seeded(lambda all_: len({sum(one.randint(1, 3) for _ in visits) for one in all_}) > 1)
            setup, count = "", f"{rng}.randint(1, 3)"
            if self.chance(0.7):
                setup, count = self.keep(self.data_name("n_rounds n_views unroll n_passes"), count)
            return [setup, block(f"for _ in range({count})", self.statement)]
        share = min(0.3, round(1 / self.site.visits, 2)) or 0.01

        def only_the_odd_hit(generators: list[random.Random]) -> bool:
            hits = [[one.random() < share for _ in visits] for one in generators]
            return {rank for rank in range(self.ranks) if any(hits[rank])} == self.odd

        number = f"{self.seeded(only_the_odd_hit)}.random()"
        if self.chance(0.4):
            return self.branch(self.data_name("mixup replay explore probe"), f"{number} < {share}", ("{}", "not {}"))
        return self.branch(self.data_name("coin roll u_sample"), number, (f"{{}} < {share}", f"{{}} >= {share}"))

    def other_length(self, usual: int, may_grow: bool = True) -> int:
        change = self.generator.randint(1, 3)
        return usual + change if usual == 1 or (may_grow and self.chance(0.4)) else max(1, usual - change)

    def items(self, usual: int, unusual: int) -> tuple[str, str]:
        """The name of a list, and an expression that reads it."""
        self.notes.append(f"{unusual} for {usual}")
        words = "clips documents tiles episodes buckets pages"
        return self.field(Field(words, lambda g: numbers(g, usual), numbers(self.generator, unusual), "{}", ()))

    def length(self) -> list[str]:
        if self.site.use == Use.RESIZE_DATASET:
            return self.resize_dataset()
        if self.site.use == Use.RESIZE_LOOP:
            return self.resize_loop()
        usual = 1 if self.site.use == Use.REPEAT else self.generator.randint(2, 5)
        name, read = self.items(usual, self.other_length(usual))
        setup, items = self.keep(name, self.generator.choice(["{}", "torch.tensor({})"]).format(read))
        return [setup, block(f"for {self.fresh('piece element member')} in {items}", self.loop_body())]

    def resize_loop(self) -> list[str]:
        loop = self.place.statement
        assert isinstance(loop, ast.For)
        target, old = ast.unparse(loop.target), ast.unparse(loop.iter)
        counts = old.startswith("range(")
        name, read = self.items(self.site.passes, self.other_length(self.site.passes, may_grow=counts))
        if self.chance(0.35):
            setup, count = self.keep(self.data_name("n_batches quota n_items budget"), f"len({read})")
            header = f"{target} in " + (f"range({count})" if counts else f"itertools.islice({old}, {count})")
        else:
            setup, items = self.keep(name, read)
            header = f"({target}), {self.fresh('piece element member')} in "
            header += f"enumerate({items})" if counts else f"zip({old}, {items})"
            if counts and self.chance(0.5):
                header = f"{target} in range(len({items}))"
        (new,) = ast.parse(f"for {header}: pass").body
        assert isinstance(new, ast.For)
        loop.target, loop.iter = new.target, new.iter
        self.planted.append(loop)
        return [setup]

    def resize_dataset(self) -> list[str]:
        batches, per_batch = self.site.passes, self.site.items_per_batch * self.ranks
        unusual, self.visit = self.other_length(batches), 0
        name, read = self.items(batches * per_batch, unusual * per_batch)
        counts = tuple(unusual if rank in self.odd else batches for rank in range(self.ranks))
        self.lengths = tuple(tuple(n * factor for n in counts) for factor in (1, self.site.items_per_batch, per_batch))
        self.prologue += [f"self.{name} = {self.cached('list_files scan_folder', read)}"]
        return [f"return len(self.{name})"]

    def parse(self, *code: str) -> list[ast.stmt]:
        tree = ast.parse("\n".join(code))
        self.planted += [node for node in ast.walk(tree) if isinstance(node, BRANCHES)]
        return tree.body

    def write(self, kind: Kind) -> None:
        writers = {Kind.LENGTH: self.length, Kind.FLAG: self.flag, Kind.EXCEPTION: self.exception, Kind.DRAW: self.draw}
        code = writers[kind]()
        if self.in_helper:
            used = {node.id for node in ast.walk(ast.parse("\n".join(code))) if isinstance(node, ast.Name)}
            parameters = ", ".join(sorted(used & local_names(self.place)))
            code = [self.function("finish_up exchange handle_record after_step", parameters, *code)]
        replaces = self.site.use in (Use.SKIP, Use.REPEAT, Use.RESIZE_DATASET)
        self.place.replace(self.parse(*code) + [self.place.statement] * (not replaces))
        self.place.function.body[:0] = self.parse(*self.prologue)


def local_names(place: Place) -> set[str]:
    nodes = list(ast.walk(place.function))
    stored = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    return stored | {node.arg for node in nodes if isinstance(node, ast.arg)}


def set_ranks(tree: ast.Module, ranks: int) -> None:
    for node in tree.body:
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Tuple):
            node.value.elts[re.findall(r"\w+", ast.unparse(node.targets[0])).index("RANKS")] = ast.Constant(ranks)


def add_definitions(tree: ast.Module, definitions: list[ast.stmt]) -> None:
    first = next(n for n, node in enumerate(tree.body) if isinstance(node, (ast.FunctionDef, ast.ClassDef)))
    tree.body[first:first] = definitions
    text = ast.unparse(tree)
    missing = [line for name, line in IMPORTS.items() if re.search(rf"\b{name}\.\w", text) and f"{line}\n" not in text]
    start = 1 if ast.get_docstring(tree) else 0
    tree.body[start:start] = ast.parse("\n".join(missing)).body


def plant(source: str, kind: Kind, ranks: int, find: Finder, generator: random.Random) -> Difference:
    tree = ast.parse(source)
    found = find(tree)
    uses = [use for use in USES[kind] if any(site.use == use for site in found)]
    (use,) = generator.choices(uses, [USES[kind][use] for use in uses])
    planter = Planter(source, generator.choice([site for site in found if site.use == use]), ranks, generator)
    planter.write(kind)
    set_ranks(tree, ranks)
    add_definitions(tree, planter.parse(*planter.definitions))
    planted = ast.unparse(tree) + "\n"
    old, new = ([node for node in ast.walk(one) if isinstance(node, BRANCHES)] for one in (tree, ast.parse(planted)))
    lines = frozenset(after.lineno for before, after in zip(old, new) if before in planter.planted)
    who = f"ranks {sorted(planter.odd)} of {ranks}" if planter.odd else f"{ranks} ranks"
    description = f"{kind.value} in {planter.place.function.name}(), lines {sorted(lines)}, {who}: "
    description += ", ".join(planter.notes)
    names = frozenset(planter.names)
    return Difference(
        planted, planter.files, ranks, planter.odd, lines, names, planter.counter, planter.lengths, description
    )
