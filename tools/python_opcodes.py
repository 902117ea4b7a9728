#!/usr/bin/env python3
"""Prints user/runtimes/cpython/opcodes.inc: what each opcode does, from each version's `dis`.

usage: tools/python_opcodes.py PYTHON... > user/runtimes/cpython/opcodes.inc

Give one build of each version, oldest first. A free-threaded build has the opcodes of the ordinary one.
"""

import dis
import opcode
import subprocess
import sys

# The letters are those of Flow in bytecode.h. A jump that is not named here is conditional.
FLOWS = {
    "_": ("CACHE", "RESERVED", "LINE", "INSTRUCTION", "ENTER_EXECUTOR", "TRACE_RECORD"),
    "x": ("EXTENDED_ARG",),
    "r": ("RETURN_VALUE", "RETURN_CONST", "INTERPRETER_EXIT"),
    "!": ("RAISE_VARARGS", "RERAISE"),
    "j": ("JUMP_ABSOLUTE", "JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"),
    "f": ("FOR_ITER",),
    "s": ("SEND",),
    "(": ("SETUP_FINALLY", "SETUP_WITH", "SETUP_ASYNC_WITH"),
    ")": ("POP_BLOCK", "POP_EXCEPT", "END_ASYNC_FOR"),
}
# The letters are those that bytecode.cc explains.
OPERANDS = {
    "l": ("LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_BORROW"),
    "L": ("LOAD_FAST_LOAD_FAST", "LOAD_FAST_BORROW_LOAD_FAST_BORROW"),
    "s": ("STORE_FAST_LOAD_FAST",),
    "c": ("LOAD_DEREF",),
    "g": ("LOAD_GLOBAL",),
    "n": ("LOAD_NAME",),
    "a": ("LOAD_ATTR", "LOAD_METHOD"),
    "(": ("PRECALL", "CALL", "CALL_KW", "CALL_METHOD", "CALL_FUNCTION", "CALL_FUNCTION_KW", "CALL_FUNCTION_EX"),
    "-": ("RESUME", "NOP", "NOT_TAKEN", "EXTENDED_ARG"),
}
FIRST_WITHOUT_BLOCKS = 11
FIRST_SPECIALISING = 11
FIRST_WITHOUT_LOAD_METHOD = 12
WIDTH = 64


def describe(name: str) -> str:
    """Its letter in each string of Opcodes in bytecode.cc."""
    base = getattr(dis, "deoptmap", {}).get(name, name).removeprefix("INSTRUMENTED_")
    number = opcode.opmap.get(base, 0)
    jumps = number in opcode.hasjrel + opcode.hasjabs
    flow = next((letter for letter, names in FLOWS.items() if base in names), "b" if jumps else ".")
    if flow == ")" and sys.version_info.minor >= FIRST_WITHOUT_BLOCKS:
        flow, jumps = ".", False
    if base == ("LOAD_ATTR" if sys.version_info.minor >= FIRST_WITHOUT_LOAD_METHOD else "LOAD_METHOD"):
        flow = "m"
    target = "." if not jumps else "=" if number in opcode.hasjabs else "-" if "BACKWARD" in base else "+"
    entries = getattr(opcode, "_inline_cache_entries", {})
    caches = entries[number] if isinstance(entries, list) else entries.get(base, 0)
    operand = next((letter for letter, names in OPERANDS.items() if base in names), ".")
    return f"{flow}{target}{caches:x}{operand}{trace(name, base) if caches and flow in '.m' else '.'}"


def trace(name: str, base: str) -> str:
    families = getattr(opcode, "_specializations", {})
    if name.endswith("_ADAPTIVE"):
        return "c"
    if name in families.get(base, ()) and base != "RESUME":
        return "s"
    return "c" if name in families and name != "RESUME" and sys.version_info.minor > FIRST_SPECIALISING else "."


def fresh_counter() -> int:
    """What the first cache of an instruction holds until it runs."""
    code = compile("one.two", "", "eval")
    start = next(one.offset for one in dis.get_instructions(code) if one.opname == "LOAD_ATTR") + 2
    return int.from_bytes(getattr(code, "_co_code_adaptive", b"")[start : start + 2], "little")


def own_table() -> str:
    names = {number: name for name, number in getattr(dis, "_all_opmap", opcode.opmap).items()}
    rows = [describe(names.get(number, "RESERVED")) for number in range(256)]
    columns = ["".join(column) for column in zip(*rows)]
    literals = [
        "\n".join(f'    "{column[at : at + WIDTH]}"' for at in range(0, len(column), WIDTH)) for column in columns
    ]
    return f"Opcodes{{\n    {sys.version_info.minor},\n    {fresh_counter()},\n" + ",\n".join(literals) + ",\n},"


if __name__ == "__main__":
    if sys.argv[1:] == ["--own"]:
        print(own_table())
    elif len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    else:
        tables = [subprocess.check_output([python, "-B", __file__, "--own"], text=True) for python in sys.argv[1:]]
        print(f"// Written by tools/python_opcodes.py.\nconstexpr std::array kOpcodes = {{\n{''.join(tables)}}};")
