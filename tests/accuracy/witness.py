"""Runs inside a job as its `sitecustomize`, and tells the truth about each rank when it gets a signal.

The handler is a C callback, so it runs although the main thread is blocked in a collective. Until then the job has no
thread, frame or descriptor that it would not have anyway. The questions and the answers are files beside this one.
"""

from __future__ import annotations

import ctypes
import enum
import inspect
import json
import math
import os
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any

# A process without the handler ignores this one.
SIGNAL = signal.SIGURG
QUESTIONS, FILES_TO_TRACE = "questions.json", "files.json"
FOLDER = Path(__file__).parent

lines_run: dict[str, set[int]] = {}
trails: dict[FrameType, list[int]] = {}


def trace_line(frame: FrameType, event: str, _: object) -> Any:
    if event == "line":
        lines_run[frame.f_code.co_filename].add(frame.f_lineno)
        trails.setdefault(frame, []).append(frame.f_lineno)
    elif event == "return" and not frame.f_code.co_flags & inspect.CO_GENERATOR:
        trails.pop(frame, None)
    return trace_line


def trace_call(frame: FrameType, _event: str, _: object) -> Any:
    return trace_line if frame.f_code.co_filename in lines_run else None


def start_tracing() -> None:
    threading.settrace(trace_call)
    sys.settrace(trace_call)


def isfinite(value: Any) -> bool:
    return bool(value.isfinite().all()) if hasattr(value, "isfinite") else math.isfinite(value)


def spelled(value: object) -> str:
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    return str(tuple(value) if isinstance(value, tuple) else value)[:200]


def evaluate(expression: str, frame: FrameType) -> dict[str, str]:
    try:
        return {"text": spelled(eval(expression, {"isfinite": isfinite, **frame.f_globals, **frame.f_locals}))}
    except Exception as error:
        return {"error": repr(error)[:200]}


def frames() -> Iterator[FrameType]:
    for innermost in sys._current_frames().values():
        frame: FrameType | None = innermost
        while frame:
            if frame.f_code.co_filename != __file__:
                yield frame
            frame = frame.f_back


def describe(frame: FrameType, questions: list[list[str]]) -> dict[str, Any]:
    file, function = frame.f_code.co_filename, frame.f_code.co_name
    values = {name: evaluate(name, frame) for *place, name in questions if place == [file, function]}
    return {"file": file, "function": function, "line": frame.f_lineno, "values": values, "trail": trails.get(frame)}


def own_rank() -> int | None:
    dist, data = sys.modules.get("torch.distributed"), sys.modules.get("torch.utils.data")
    # A loader's worker inherits the group of its rank.
    return dist.get_rank() if dist and dist.is_initialized() and not (data and data.get_worker_info()) else None


def testify(_: int) -> None:
    sys.settrace(None)
    if (rank := own_rank()) is None:
        return
    ran = {file: sorted(lines) for file, lines in lines_run.items()}
    questions = json.loads((FOLDER / QUESTIONS).read_text())
    answer = {"pid": os.getpid(), "frames": [describe(frame, questions) for frame in list(frames())], "ran": ran}
    draft = FOLDER / f"draft-{rank}"
    draft.write_text(json.dumps(answer))
    draft.rename(FOLDER / f"rank-{rank}.json")


if __name__ == "sitecustomize":
    handler = ctypes.CFUNCTYPE(None, ctypes.c_int)(testify)
    ctypes.CDLL(None).signal(int(SIGNAL), handler)
    if (FOLDER / FILES_TO_TRACE).exists():
        lines_run.update({file: set() for file in json.loads((FOLDER / FILES_TO_TRACE).read_text())})
        # Every program forks its ranks, and its imports would be slow under a trace.
        os.register_at_fork(after_in_child=start_tracing)
