#!/usr/bin/env python3
"""Prints user/runtimes/cpython/layouts.inc: where CPython keeps what torchbpf reads, from each version's headers.

usage: tools/python_layouts.py PYTHON... > user/runtimes/cpython/layouts.inc
"""

import subprocess
import sys
import tempfile
from pathlib import Path

LATEST = 99

# A field of Layout, in that struct's order, to its C expression from each minor version on. None: no such field.
FIELDS: dict[str, dict[int, str | None]] = {
    "runtime_interpreters": {9: "offsetof(_PyRuntimeState, interpreters.head)"},
    "runtime_gil": {9: "offsetof(_PyRuntimeState, ceval.gil)", 12: None},
    "published_interpreters": {13: "offsetof(_Py_DebugOffsets, runtime_state.interpreters_head)"},
    "published_threads": {13: "offsetof(_Py_DebugOffsets, interpreter_state.threads_head)"},
    "published_modules": {13: "offsetof(_Py_DebugOffsets, interpreter_state.imports_modules)"},
    "published_gil": {13: "offsetof(_Py_DebugOffsets, interpreter_state.ceval_gil)"},
    "interpreter_next": {9: "offsetof(PyInterpreterState, next)"},
    "interpreter_threads": {
        9: "offsetof(PyInterpreterState, tstate_head)",
        11: "offsetof(PyInterpreterState, threads.head)",
        13: None,
    },
    "interpreter_modules": {
        9: "offsetof(PyInterpreterState, modules)",
        12: "offsetof(PyInterpreterState, imports.modules)",
        13: None,
    },
    "interpreter_gil": {12: "offsetof(PyInterpreterState, ceval.gil)", 13: None},
    "modules_to_import_lock": {12: "offsetof(struct _import_state, lock) - offsetof(struct _import_state, modules)"},
    "gil_holder": {9: "offsetof(struct _gil_runtime_state, last_holder)"},
    "gil_locked": {9: "offsetof(struct _gil_runtime_state, locked)"},
    "gil_switches": {9: "offsetof(struct _gil_runtime_state, switch_number)"},
    "gil_condition": {9: "offsetof(struct _gil_runtime_state, cond)"},
    "thread_next": {9: "offsetof(PyThreadState, next)"},
    "thread_interpreter": {9: "offsetof(PyThreadState, interp)"},
    "thread_ident": {9: "offsetof(PyThreadState, thread_id)"},
    "thread_frame": {9: "offsetof(PyThreadState, frame)", 11: None, 13: "offsetof(PyThreadState, current_frame)"},
    "thread_cframe": {10: "offsetof(PyThreadState, cframe)", 13: None},
    "thread_handling": {9: "offsetof(PyThreadState, exc_info)"},
    "handling_value": {9: "offsetof(_PyErr_StackItem, exc_value)"},
    "exception_arguments": {9: "offsetof(PyBaseExceptionObject, args)"},
    "exception_context": {9: "offsetof(PyBaseExceptionObject, context)"},
    "cframe_frame": {11: "offsetof(_PyCFrame, current_frame)", 13: None},
    "cframe_previous": {10: "offsetof(CFrame, previous)", 11: "offsetof(_PyCFrame, previous)", 12: None},
    "frame_previous": {9: "offsetof(Frame, f_back)", 11: "offsetof(Frame, previous)"},
    "frame_code": {9: "offsetof(Frame, f_code)", 13: "offsetof(Frame, f_executable)"},
    "frame_globals": {9: "offsetof(Frame, f_globals)"},
    "frame_instruction": {
        9: "offsetof(Frame, f_lasti)",
        11: "offsetof(Frame, prev_instr)",
        13: "offsetof(Frame, instr_ptr)",
    },
    "frame_locals": {9: "offsetof(Frame, f_localsplus)", 11: "offsetof(Frame, localsplus)"},
    "frame_is_entry": {11: "offsetof(Frame, is_entry)", 12: None},
    "frame_owner": {12: "offsetof(Frame, owner)"},
    "frame_value_stack": {9: "offsetof(Frame, f_valuestack)", 11: None},
    "frame_block_count": {9: "offsetof(Frame, f_iblock)", 11: None},
    "frame_blocks": {9: "offsetof(Frame, f_blockstack)", 11: None},
    "code_file": {9: "offsetof(PyCodeObject, co_filename)"},
    "code_name": {9: "offsetof(PyCodeObject, co_name)"},
    "code_first_line": {9: "offsetof(PyCodeObject, co_firstlineno)"},
    "code_lines": {9: "offsetof(PyCodeObject, co_lnotab)", 10: "offsetof(PyCodeObject, co_linetable)"},
    "code_names": {9: "offsetof(PyCodeObject, co_names)"},
    "code_local_names": {9: "offsetof(PyCodeObject, co_varnames)", 11: "offsetof(PyCodeObject, co_localsplusnames)"},
    "code_local_count": {11: "offsetof(PyCodeObject, co_nlocalsplus)"},
    "code_handlers": {11: "offsetof(PyCodeObject, co_exceptiontable)"},
    "code_instructions": {11: "offsetof(PyCodeObject, co_code_adaptive)"},
    "generator_frame": {9: "offsetof(PyGenObject, gi_frame)", 11: "offsetof(PyGenObject, gi_iframe)"},
    "type_basic_size": {9: "offsetof(PyTypeObject, tp_basicsize)"},
    "type_flags": {9: "offsetof(PyTypeObject, tp_flags)"},
    "type_dict_offset": {9: "offsetof(PyTypeObject, tp_dictoffset)"},
    "type_shared_keys": {9: "offsetof(PyHeapTypeObject, ht_cached_keys)"},
    "dict_keys": {9: "offsetof(PyDictObject, ma_keys)"},
    "dict_values": {9: "offsetof(PyDictObject, ma_values)"},
    "tuple_items": {9: "offsetof(PyTupleObject, ob_item)"},
    "ascii_data": {9: "sizeof(PyASCIIObject)"},
    "unicode_data": {9: "sizeof(PyCompactUnicodeObject)"},
}

PROLOGUE = """
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#include <stddef.h>
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#endif
#if PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
typedef _PyInterpreterFrame Frame;
#else
typedef PyFrameObject Frame;
#endif
"""


def layout(python: str) -> str:
    query = "import sys, sysconfig; print(sys.version_info.minor, sysconfig.get_path('include'))"
    version, include = subprocess.check_output([python, "-c", query], text=True).strip().split(" ", 1)
    statements = []
    for field, by_version in FIELDS.items():
        since = max((minor for minor in by_version if minor <= int(version)), default=LATEST)
        if expression := by_version.get(since):
            statements.append(f'printf("    .{field} = %d,\\n", (int)({expression}));')
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(folder, "layout.c"), Path(folder, "layout")
        source.write_text(PROLOGUE + "int main(void) {\n" + "\n".join(statements) + "\n}\n")
        subprocess.run(["cc", f"-I{include}", f"-I{include}/internal", source, "-o", program], check=True)
        return f"Layout{{\n    .minor = {version},\n{subprocess.check_output([program], text=True)}}},"


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    print("// Written by tools/python_layouts.py.")
    print("\n".join(map(layout, sys.argv[1:])))
