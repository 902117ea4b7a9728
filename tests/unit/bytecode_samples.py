"""Prints the bytecode of small functions as this interpreter has it in memory, and where each of them stood.

usage: PYTHON tests/unit/bytecode_samples.py > tests/data/bytecode/VERSION.txt

bytecode_test.cc finds lines in this file by their numbers, so run it for every version after any change.
"""

import contextlib
import sys

WARM_UP = 50
seen = {}


def here(error=None):
    frame = sys._getframe(1)
    error = error or sys.exc_info()[1]
    seen[frame.f_code.co_name] = frame.f_code, frame.f_lasti, error.__traceback__.tb_lasti if error else -1
    return True


def fail():
    raise OSError


def sleeps_in_handler(yes, no):
    while True:
        try:
            fail()
            break
        except OSError:
            if here():
                return


def keeps_the_error(yes, no):
    for _ in range(2):
        try:
            with contextlib.nullcontext():
                return fail()
        except OSError as error:
            last = error
        here(last)


def continues_from_handler(yes, no):
    while not no:
        try:
            fail()
        except OSError:
            no = here()
            continue
        finally:
            yes += 1


def loops_in_handler(yes, no):
    try:
        fail()
    except OSError:
        while not no:
            no = here()


def loops_in_handler_in_loop(yes, no):
    for _ in range(2):
        try:
            fail()
        except OSError:
            for _ in range(2):
                here()


def gives_up(yes, no):
    while True:
        try:
            fail()
        except OSError:
            here()
            break


class Ready:
    def __await__(self):
        frame = sys._getframe(1)
        seen[frame.f_code.co_name] = frame.f_code, frame.f_lasti, -1
        yield


async def awaits(yes, no):
    await Ready()


def nested(yes, no):
    for _ in range(2):
        if yes > 0:
            yes += 1
            if not no:
                here()
        no = 0


def after_tests(yes, no):
    assert yes
    if no:
        raise ValueError
    if yes:
        no = [step for step in range(2) if step]
    for _ in range(2):
        yes += 1
    with contextlib.nullcontext():
        here()


def either(yes, no):
    for _ in range(2):
        if no or yes:
            here()
        no = 0


def neither(yes, no):
    if yes and no:
        yes = 1
    elif no is None:
        yes = 2
    else:
        here()
    return yes


def leaves_early(yes, no):
    if no:
        return
    for _ in range(2):
        if not yes:
            continue
        here()


def ends_a_loop(yes, no):
    for _ in range(2):
        if no:
            yes += 1
        yes += 1
        if yes:
            here()


def ends_a_function(yes, no):
    while yes < 3:
        yes += 1
        if no:
            break
    if yes:
        here()


def may_have_left(yes, no):
    if yes:
        yes += 1
        if no:
            return
    here()


def within_a_line(yes, no):
    return here() if yes else no


def far(yes, no):
    if yes:
        here()
        no = [(no.a.b.c.d, no.e.f.g.h, no.i.j.k.l, no.m.n.o.p, no.q.r.s.t, no.u.v.w.x) for no in ()]
        if no:
            no.a(no.b.c.d, no.e.f.g.h, no.i.j.k.l, no.m.n.o.p, no.q.r.s.t, no.u.v.w.x, no.y.z, no.a.b.c.d, no.e.f.g)
            no.b(no.b.c.d, no.e.f.g.h, no.i.j.k.l, no.m.n.o.p, no.q.r.s.t, no.u.v.w.x, no.y.z, no.a.b.c.d, no.e.f.g)
            no.c(no.b.c.d, no.e.f.g.h, no.i.j.k.l, no.m.n.o.p, no.q.r.s.t, no.u.v.w.x, no.y.z, no.a.b.c.d, no.e.f.g)
            no.d(no.b.c.d, no.e.f.g.h, no.i.j.k.l, no.m.n.o.p, no.q.r.s.t, no.u.v.w.x, no.y.z, no.a.b.c.d, no.e.f.g)
            no.e(no.b.c.d, no.e.f.g.h, no.i.j.k.l, no.m.n.o.p, no.q.r.s.t, no.u.v.w.x, no.y.z, no.a.b.c.d, no.e.f.g)
            no.f(no.b.c.d, no.e.f.g.h, no.i.j.k.l, no.m.n.o.p, no.q.r.s.t, no.u.v.w.x, no.y.z, no.a.b.c.d, no.e.f.g)
            no.g(no.b.c.d, no.e.f.g.h, no.i.j.k.l, no.m.n.o.p, no.q.r.s.t, no.u.v.w.x, no.y.z, no.a.b.c.d, no.e.f.g)
    return no


def show(state, functions):
    for function in functions * WARM_UP:
        if hasattr(result := function(1, 0), "send"):
            result.send(None)
    for name, (code, offset, failed) in seen.items():
        lines = code.co_linetable if sys.version_info.minor >= 10 else code.co_lnotab
        parts = getattr(code, "_co_code_adaptive", code.co_code), lines, getattr(code, "co_exceptiontable", b"")
        print(name, state, code.co_firstlineno, offset, failed, *(bytes(part).hex() for part in parts), sep=",")
    seen.clear()


if __name__ == "__main__":
    samples = [value for value in globals().values() if getattr(value, "__code__", here.__code__).co_argcount == 2]
    samples.remove(show)
    here()
    show("specialised", samples)
    if monitoring := getattr(sys, "monitoring", None):
        events = monitoring.events
        monitoring.use_tool_id(0, "samples")
        monitoring.set_events(0, events.PY_START | events.PY_RETURN | events.CALL | events.JUMP | events.BRANCH)
        show("instrumented", samples)
        monitoring.set_events(0, events.LINE)
        show("traced", [nested])
