// Finds the libraries that are installed outside site-packages, from what Python has itself noted of its path.
#pragma once

#include <string>
#include <vector>

#include "runtimes/cpython/interpreter.h"

namespace torchbpf::python {

// See Process::library_paths.
const std::vector<std::string>& FindLibraryPaths(Interpreter& python);

}  // namespace torchbpf::python
