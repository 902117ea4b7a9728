// What a Python process was started to run.
#pragma once

#include <string>

#include "runtimes/cpython/interpreter.h"

namespace torchbpf::python {

struct EntryPoint {
  std::string title;    // "train.py", "acme.train" or "ForkPoolWorker-2". Empty if it is not known yet.
  std::string package;  // The folder of the installed package that it was started from, unless that is a launcher.
};

const EntryPoint& EntryPointOf(Interpreter& python);

}  // namespace torchbpf::python
