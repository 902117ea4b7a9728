"""Rewrites a program's source to plant one fault.

The planted code calls `check`, which asks the injector over a socket whether this is the moment. The injector removes
the socket when it says yes. So the program keeps no count, and `check` has returned before the hang begins.
"""

from __future__ import annotations

import ast
import enum
from collections.abc import Iterator
from dataclasses import dataclass

CHECK = """
import json, os, signal, socket, sys, threading, time

def check(key):
    dist, aio = sys.modules.get("torch.distributed"), sys.modules.get("asyncio")
    rank = dist.get_rank() if dist and dist.is_initialized() else None
    task = aio.current_task() if aio and aio._get_running_loop() else None
    message = [key, os.getpid(), threading.get_native_id(), rank, task and task.get_name()]
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as link:
            link.connect({address!r})
            link.send(json.dumps(message).encode())
            return link.recv(1) == b"1"
    except OSError:
        return False
"""
COLLECTIVES = {"all_gather", "all_reduce", "barrier", "broadcast"}
SENDS = {"put", "send", "sendall", "set", "task_done", "write"}


class Kind(enum.Enum):
    SLEEPS = "sleeps"
    POLLS = "polls for ever"
    AWAITS = "awaits a sleep"
    SPINS = "spins"
    RAISES = "raises"
    KILLED = "is killed"
    STOPPED = "is stopped"
    KEEPS_LOCK = "keeps a lock"
    GOES_SILENT = "drops a message"
    SKIPS = "skips a collective"
    REPEATS = "repeats a collective"
    REORDERS = "reorders two collectives"


# The faults that can go before any statement.
INSERTED = {
    Kind.SLEEPS: "time.sleep(3600)",
    Kind.POLLS: "while not os.path.exists('ready'): time.sleep(0.1)",
    Kind.AWAITS: "await asyncio.sleep(3600)",
    Kind.SPINS: "while True: pass",
    Kind.RAISES: "raise ValueError('invalid value')",
    Kind.KILLED: "os.kill(os.getpid(), signal.SIGKILL)",
    Kind.STOPPED: "os.kill(os.getpid(), signal.SIGSTOP)",
}
# After these the thread or task never leaves the planted statement.
STAYS = {Kind.SLEEPS, Kind.POLLS, Kind.AWAITS, Kind.SPINS}


@dataclass(frozen=True)
class Place:
    """A statement of a function. `block` is the list that holds it."""

    statement: ast.stmt
    block: list[ast.stmt]
    function: ast.FunctionDef | ast.AsyncFunctionDef

    @property
    def following(self) -> ast.stmt | None:
        return next(iter(self.block[self.block.index(self.statement) + 1 :]), None)

    def replace(self, statements: list[ast.stmt], count: int = 1) -> None:
        index = self.block.index(self.statement)
        self.block[index : index + count] = statements


@dataclass(frozen=True)
class Planted:
    source: str
    function: str
    # Those of the statement that the fault consists of.
    lines: range


def places(node: ast.AST, function: ast.FunctionDef | ast.AsyncFunctionDef | None = None) -> Iterator[Place]:
    """In a fixed order, so that an index identifies a place."""
    if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
        function = node
    for _, block in ast.iter_fields(node):
        for child in block if isinstance(block, list) else []:
            if function and isinstance(child, ast.stmt):
                yield Place(child, block, function)
            if isinstance(child, (ast.stmt, ast.ExceptHandler)):
                yield from places(child, function)


def method_called(statement: ast.stmt | None) -> str | None:
    """The method's name, if the statement is a call whose result is not used."""
    value = statement.value if isinstance(statement, ast.Expr) else None
    call = value.value if isinstance(value, ast.Await) else value
    return call.func.attr if isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute) else None


def lock_taken(statement: ast.stmt) -> str | None:
    if not isinstance(statement, (ast.With, ast.AsyncWith)):
        return None
    manager = ast.unparse(statement.items[0].context_expr)
    return manager if manager.endswith(("lock", "lock()")) else None


def fits(kind: Kind, place: Place) -> bool:
    method = method_called(place.statement)
    return {
        Kind.AWAITS: isinstance(place.function, ast.AsyncFunctionDef),
        Kind.KEEPS_LOCK: lock_taken(place.statement) is not None,
        Kind.GOES_SILENT: method in SENDS,
        # Under DistributedDataParallel, backward() issues the collectives that average the gradients.
        Kind.SKIPS: method in COLLECTIVES or method == "backward",
        Kind.REPEATS: method in COLLECTIVES,
        Kind.REORDERS: method in COLLECTIVES and method_called(place.following) in COLLECTIVES - {method},
    }.get(kind, True)


def with_check(tree: ast.Module, address: str) -> str:
    start = 1 if ast.get_docstring(tree) else 0
    tree.body[start:start] = ast.parse(CHECK.format(address=address)).body
    return ast.unparse(tree) + "\n"


def surveyed(source: str, address: str) -> str:
    """The program, with a call before every statement that tells the injector the statement's index."""
    tree = ast.parse(source)
    for index, place in enumerate(list(places(tree))):
        place.replace([*ast.parse(f"check({index})").body, place.statement])
    return with_check(tree, address)


def plant(source: str, kind: Kind, index: int, address: str) -> Planted:
    tree = ast.parse(source)
    place = list(places(tree))[index]
    if not fits(kind, place):
        raise ValueError(f"line {place.statement.lineno} is no place for a fault that {kind.value}")
    statement, test = place.statement, ast.parse(f"check({index})", mode="eval").body
    if kind in INSERTED:
        place.replace([ast.If(test, ast.parse(INSERTED[kind]).body, []), statement])
    elif kind == Kind.KEEPS_LOCK:
        acquire = "await " * isinstance(statement, ast.AsyncWith) + f"{lock_taken(statement)}.acquire()"
        place.replace([statement, ast.If(test, ast.parse(acquire).body, [])])
    elif kind == Kind.REPEATS:
        place.replace([ast.If(test, [statement], []), statement])
    elif kind == Kind.REORDERS:
        assert place.following
        place.replace([ast.If(test, [place.following, statement], [statement, place.following])], count=2)
    else:
        place.replace([ast.If(ast.UnaryOp(ast.Not(), test), [statement], [])])
    planted = with_check(tree, address)
    branches = (node for node in ast.walk(ast.parse(planted)) if isinstance(node, ast.If))
    fault = next(branch for branch in branches if ast.unparse(branch.test).endswith(f"check({index})")).body[0]
    return Planted(planted, place.function.name, range(fault.lineno, (fault.end_lineno or fault.lineno) + 1))
