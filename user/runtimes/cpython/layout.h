// Where each version of CPython keeps what we read. tools/python_layouts.py says what each field stands for.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace torchbpf::python {

inline constexpr int kAbsent = -1;

struct Layout {
  int minor = 0;
  bool free_threaded = false;
  // The version is later than `minor`, and is taken to be like it in all that it does not publish.
  bool assumed = false;
  int runtime_interpreters = kAbsent;
  int runtime_gil = kAbsent;
  int runtime_pause = kAbsent;
  int interpreter_pause = kAbsent;
  int interpreter_gc = kAbsent;
  int gc_collecting = kAbsent;
  int interpreter_next = kAbsent;
  int interpreter_threads = kAbsent;
  int interpreter_modules = kAbsent;
  int interpreter_gil = kAbsent;
  int modules_to_import_lock = kAbsent;
  int gil_holder = kAbsent;
  int gil_locked = kAbsent;
  int gil_switches = kAbsent;
  int gil_condition = kAbsent;
  int thread_next = kAbsent;
  int thread_interpreter = kAbsent;
  int thread_ident = kAbsent;
  int thread_frame = kAbsent;
  int thread_cframe = kAbsent;
  int thread_size = kAbsent;
  int thread_tasks = kAbsent;  // From the end of the public part, which has grown in a patch release.
  int thread_handling = kAbsent;
  int thread_status = kAbsent;
  int thread_section = kAbsent;
  int handling_value = kAbsent;
  int exception_arguments = kAbsent;
  int exception_context = kAbsent;
  int cframe_frame = kAbsent;
  int cframe_previous = kAbsent;
  int frame_previous = kAbsent;
  int frame_code = kAbsent;
  int frame_globals = kAbsent;
  int frame_instruction = kAbsent;
  int frame_locals = kAbsent;
  int frame_is_entry = kAbsent;
  int frame_owner = kAbsent;
  int frame_value_stack = kAbsent;
  int frame_stack_top = kAbsent;
  int frame_block_count = kAbsent;
  int frame_blocks = kAbsent;
  int code_file = kAbsent;
  int code_name = kAbsent;
  int code_first_line = kAbsent;
  int code_lines = kAbsent;
  int code_names = kAbsent;
  int code_local_names = kAbsent;
  int code_local_count = kAbsent;
  int code_handlers = kAbsent;
  int code_instructions = kAbsent;
  int code_copies = kAbsent;  // The threads' own copies of the bytecode.
  int code_bytes = kAbsent;
  int code_constants = kAbsent;
  int code_flags = kAbsent;
  int function_code = kAbsent;
  int function_name = kAbsent;
  int function_globals = kAbsent;
  int function_defaults = kAbsent;
  int function_closure = kAbsent;
  int generator_state = kAbsent;
  int generator_executing = kAbsent;  // No offset, but the state. Those after it are of a generator that has finished.
  int generator_frame = kAbsent;
  int body = kAbsent;  // Where the fields of a built-in object start, after its reference count and type.
  int object_type = kAbsent;
  int object_mutex = kAbsent;
  int object_dict = kAbsent;
  int type_name = kAbsent;
  int type_basic_size = kAbsent;
  int type_flags = kAbsent;
  int type_dict = kAbsent;
  int type_bases = kAbsent;
  int type_dict_offset = kAbsent;
  int type_shared_keys = kAbsent;
  int dict_keys = kAbsent;
  int dict_values = kAbsent;
  int tuple_items = kAbsent;
  int list_items = kAbsent;
  int set_mask = kAbsent;
  int set_table = kAbsent;
  int int_digits = kAbsent;
  int bytes_data = kAbsent;
  int method_self = kAbsent;
  int descriptor_name = kAbsent;
  int member_definition = kAbsent;
  int string_state = kAbsent;
  int string_kind_bit = kAbsent;
  int ascii_data = kAbsent;
  int unicode_data = kAbsent;
};

// From 3.13 the runtime starts with a table of offsets, _Py_DebugOffsets. Each version has its own order of words.
struct PublishedField {
  int minor;
  int Layout::*field;
  size_t word;
};

// Null for a version that we do not know.
const Layout* LayoutFor(int minor, bool free_threaded);
int LatestMinor();
std::span<const PublishedField> PublishedFields();
// The table as the latest version that we know has it.
std::span<const uint64_t> LatestTable(bool free_threaded);

}  // namespace torchbpf::python
