// Where each version of CPython keeps what we read. tools/python_layouts.py says what each field stands for.
#pragma once

namespace torchbpf::python {

inline constexpr int kAbsent = -1;

struct Layout {
  int minor = 0;
  int runtime_interpreters = kAbsent;
  int runtime_gil = kAbsent;
  int published_interpreters = kAbsent;
  int published_threads = kAbsent;
  int published_modules = kAbsent;
  int published_gil = kAbsent;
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
  int thread_handling = kAbsent;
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
  int generator_frame = kAbsent;
  int type_basic_size = kAbsent;
  int type_flags = kAbsent;
  int type_dict_offset = kAbsent;
  int type_shared_keys = kAbsent;
  int dict_keys = kAbsent;
  int dict_values = kAbsent;
  int tuple_items = kAbsent;
  int ascii_data = kAbsent;
  int unicode_data = kAbsent;
};

// Null for a version that we do not know.
const Layout* LayoutFor(int minor);

}  // namespace torchbpf::python
