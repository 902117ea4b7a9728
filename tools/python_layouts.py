#!/usr/bin/env python3
"""Prints user/runtimes/cpython/layouts.inc: where CPython keeps what torchbpf reads, from each version's headers.

usage: tools/python_layouts.py PYTHON... > user/runtimes/cpython/layouts.inc

Give one ordinary build of each version, oldest first. Its headers describe the free-threaded build too.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

LATEST = 99
FIRST_FREE_THREADED = 13

# A field of Layout, in that struct's order, to its C expression from each minor version on. None: no such field.
FIELDS: dict[str, dict[int, str | None]] = {
    "runtime_interpreters": {9: "offsetof(_PyRuntimeState, interpreters.head)"},
    "runtime_gil": {9: "offsetof(_PyRuntimeState, ceval.gil)", 12: None},
    "runtime_pause": {13: "FREE_THREADED(offsetof(_PyRuntimeState, stoptheworld))"},
    "interpreter_pause": {13: "FREE_THREADED(offsetof(PyInterpreterState, stoptheworld))"},
    "interpreter_gc": {9: "offsetof(PyInterpreterState, gc)"},
    "gc_collecting": {9: "offsetof(struct _gc_runtime_state, collecting)"},
    "interpreter_next": {9: "offsetof(PyInterpreterState, next)"},
    "interpreter_threads": {
        9: "offsetof(PyInterpreterState, tstate_head)",
        11: "offsetof(PyInterpreterState, threads.head)",
    },
    "interpreter_modules": {
        9: "offsetof(PyInterpreterState, modules)",
        12: "offsetof(PyInterpreterState, imports.modules)",
    },
    "interpreter_gil": {12: "offsetof(PyInterpreterState, ceval.gil)"},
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
    "thread_size": {14: "sizeof(PyThreadState)"},
    "thread_tasks": {14: "offsetof(_PyThreadStateImpl, asyncio_tasks_head) - sizeof(PyThreadState)"},
    "thread_handling": {9: "offsetof(PyThreadState, exc_info)"},
    "thread_status": {13: "FREE_THREADED(offsetof(PyThreadState, state))"},
    "thread_section": {13: "FREE_THREADED(offsetof(PyThreadState, critical_section))"},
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
    "frame_stack_top": {
        9: "offsetof(Frame, f_stacktop)",
        10: "offsetof(Frame, f_stackdepth)",
        11: "offsetof(Frame, stacktop)",
        14: "offsetof(Frame, stackpointer)",
    },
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
    "code_copies": {14: "FREE_THREADED(offsetof(PyCodeObject, co_tlbc))"},
    "code_bytes": {9: "offsetof(PyCodeObject, co_code)", 11: None},
    "code_constants": {9: "offsetof(PyCodeObject, co_consts)"},
    "code_flags": {9: "offsetof(PyCodeObject, co_flags)"},
    "function_code": {9: "offsetof(PyFunctionObject, func_code)"},
    "function_name": {9: "offsetof(PyFunctionObject, func_name)"},
    "function_globals": {9: "offsetof(PyFunctionObject, func_globals)"},
    "function_defaults": {9: "offsetof(PyFunctionObject, func_defaults)"},
    "function_closure": {9: "offsetof(PyFunctionObject, func_closure)"},
    "generator_state": {11: "offsetof(PyGenObject, gi_frame_state)"},
    "generator_executing": {11: "FRAME_EXECUTING"},
    "generator_frame": {9: "offsetof(PyGenObject, gi_frame)", 11: "offsetof(PyGenObject, gi_iframe)"},
    "body": {9: "sizeof(PyObject)"},
    "object_type": {9: "offsetof(PyObject, ob_type)"},
    "object_mutex": {13: "FREE_THREADED(offsetof(PyObject, ob_mutex))"},
    "object_dict": {11: "-3 * (int)sizeof(void*)", 13: "MANAGED_DICT_OFFSET"},
    "type_name": {9: "offsetof(PyTypeObject, tp_name)"},
    "type_basic_size": {9: "offsetof(PyTypeObject, tp_basicsize)"},
    "type_flags": {9: "offsetof(PyTypeObject, tp_flags)"},
    "type_dict": {9: "offsetof(PyTypeObject, tp_dict)"},
    "type_bases": {9: "offsetof(PyTypeObject, tp_mro)"},
    "type_dict_offset": {9: "offsetof(PyTypeObject, tp_dictoffset)"},
    "type_shared_keys": {9: "offsetof(PyHeapTypeObject, ht_cached_keys)"},
    "dict_keys": {9: "offsetof(PyDictObject, ma_keys)"},
    "dict_values": {9: "offsetof(PyDictObject, ma_values)"},
    "tuple_items": {9: "offsetof(PyTupleObject, ob_item)"},
    "list_items": {9: "offsetof(PyListObject, ob_item)"},
    "set_mask": {9: "offsetof(PySetObject, mask)"},
    "set_table": {9: "offsetof(PySetObject, table)"},
    "int_digits": {9: "offsetof(PyLongObject, ob_digit)", 12: "offsetof(PyLongObject, long_value.ob_digit)"},
    "bytes_data": {9: "offsetof(PyBytesObject, ob_sval)"},
    "method_self": {9: "offsetof(PyMethodObject, im_self)"},
    "descriptor_name": {9: "offsetof(PyDescrObject, d_name)"},
    "member_definition": {9: "offsetof(PyMemberDescrObject, d_member)"},
    "string_state": {9: "offsetof(PyASCIIObject, state)"},
    "string_kind_bit": {9: "string_kind_bit()"},
    "ascii_data": {9: "sizeof(PyASCIIObject)"},
    "unicode_data": {9: "sizeof(PyCompactUnicodeObject)"},
}

# A field of Layout to the version that first published it, and its member of _Py_DebugOffsets.
PUBLISHED = {
    "runtime_interpreters": (13, "runtime_state.interpreters_head"),
    "interpreter_next": (13, "interpreter_state.next"),
    "interpreter_threads": (13, "interpreter_state.threads_head"),
    "interpreter_gc": (13, "interpreter_state.gc"),
    "interpreter_modules": (13, "interpreter_state.imports_modules"),
    "interpreter_gil": (13, "interpreter_state.ceval_gil"),
    "thread_size": (14, "thread_state.size"),
    "thread_next": (13, "thread_state.next"),
    "thread_interpreter": (13, "thread_state.interp"),
    "thread_frame": (13, "thread_state.current_frame"),
    "thread_ident": (13, "thread_state.thread_id"),
    "frame_previous": (13, "interpreter_frame.previous"),
    "frame_code": (13, "interpreter_frame.executable"),
    "frame_instruction": (13, "interpreter_frame.instr_ptr"),
    "frame_locals": (13, "interpreter_frame.localsplus"),
    "frame_owner": (13, "interpreter_frame.owner"),
    "frame_stack_top": (14, "interpreter_frame.stackpointer"),
    "code_file": (13, "code_object.filename"),
    "code_name": (13, "code_object.name"),
    "code_lines": (13, "code_object.linetable"),
    "code_first_line": (13, "code_object.firstlineno"),
    "code_local_names": (13, "code_object.localsplusnames"),
    "code_instructions": (13, "code_object.co_code_adaptive"),
    "code_copies": (14, "code_object.co_tlbc"),
    "body": (13, "pyobject.size"),
    "object_type": (13, "pyobject.ob_type"),
    "type_name": (13, "type_object.tp_name"),
    "type_flags": (13, "type_object.tp_flags"),
    "type_basic_size": (15, "type_object.tp_basicsize"),
    "type_dict_offset": (15, "type_object.tp_dictoffset"),
    "type_shared_keys": (15, "heap_type_object.ht_cached_keys"),
    "tuple_items": (13, "tuple_object.ob_item"),
    "list_items": (13, "list_object.ob_item"),
    "set_table": (14, "set_object.table"),
    "set_mask": (14, "set_object.mask"),
    "dict_keys": (13, "dict_object.ma_keys"),
    "dict_values": (13, "dict_object.ma_values"),
    "int_digits": (13, "long_object.ob_digit"),
    "bytes_data": (13, "bytes_object.ob_sval"),
    "string_state": (13, "unicode_object.state"),
    "ascii_data": (13, "unicode_object.asciiobject_size"),
    "unicode_data": (15, "unicode_object.compactunicodeobject_size"),
    "gc_collecting": (13, "gc.collecting"),
    "generator_frame": (14, "gen_object.gi_iframe"),
    "generator_state": (14, "gen_object.gi_frame_state"),
}

PROLOGUE = """
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#include <stddef.h>
#if PY_MINOR_VERSION >= 13
#include <internal/pycore_object.h>
#endif
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#endif
#if PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
typedef _PyInterpreterFrame Frame;
#else
typedef PyFrameObject Frame;
#endif

#ifdef Py_GIL_DISABLED
#define FREE_THREADED(offset) offset
#else
#define FREE_THREADED(offset) -1
#endif

static int string_kind_bit(void) {
  PyASCIIObject string = {.state = {.kind = 1}};
  unsigned state;
  memcpy(&state, &string.state, sizeof state);
  return __builtin_ctz(state);
}
"""

PRINT_TABLE = """
union { _Py_DebugOffsets offsets; uint64_t words[sizeof(_Py_DebugOffsets) / 8]; } table = {_Py_DebugOffsets_INIT("")};
for (size_t i = 0; i < sizeof table / 8; ++i) printf("%s%lu,", i % 16 ? " " : "\\n    ", table.words[i]);
"""


class Headers:
    def __init__(self, python: str) -> None:
        query = "import sys, sysconfig; print(sys.version_info.minor, sysconfig.get_path('include'))"
        minor, self.include = subprocess.check_output([python, "-c", query], text=True).strip().split(" ", 1)
        self.minor = int(minor)

    def output_of(self, statements: list[str], free_threaded: bool = False) -> str:
        flags = [f"-I{self.include}", f"-I{self.include}/internal", f"-I{self.include}/internal/mimalloc"]
        flags += ["-DPy_GIL_DISABLED=1"] * free_threaded
        with tempfile.TemporaryDirectory() as folder:
            source, program = Path(folder, "layout.c"), Path(folder, "layout")
            source.write_text(PROLOGUE + "int main(void) {\n" + "\n".join(statements) + "\n}\n")
            subprocess.run(["cc", *flags, source, "-o", program], check=True)
            return subprocess.check_output([program], text=True)

    def layout(self, free_threaded: bool) -> str:
        statements = []
        for field, by_version in FIELDS.items():
            since = max((minor for minor in by_version if minor <= self.minor), default=LATEST)
            if value := by_version.get(since):
                statements.append(f'if (({value}) != -1) printf("    .{field} = %d,\\n", (int)({value}));')
        build = "    .free_threaded = true,\n" * free_threaded
        return f"Layout{{\n    .minor = {self.minor},\n{build}{self.output_of(statements, free_threaded)}}},\n"

    def layouts(self) -> str:
        return self.layout(False) + (self.layout(True) if self.minor >= FIRST_FREE_THREADED else "")

    def published(self) -> str:
        return self.output_of(
            [
                f'printf("    {{{self.minor}, &Layout::{field}, %zu}},\\n", offsetof(_Py_DebugOffsets, {member}) / 8);'
                for field, (since, member) in PUBLISHED.items()
                if since <= self.minor
            ]
        )


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    versions = [Headers(python) for python in sys.argv[1:]]
    print("// Written by tools/python_layouts.py.")
    print(f"constexpr std::array kLayouts = {{\n{''.join(map(Headers.layouts, versions))}}};")
    print("constexpr auto kPublishedFields = std::to_array<PublishedField>({")
    print("".join(map(Headers.published, versions)) + "});")
    for name, free_threaded in (("kLatestTable", False), ("kLatestFreeThreadedTable", True)):
        words = versions[-1].output_of([PRINT_TABLE], free_threaded)
        print(f"constexpr auto {name} = std::to_array<uint64_t>({{{words}\n}});")
