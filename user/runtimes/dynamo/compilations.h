// What torch.compile has compiled, from the records that Dynamo keeps of its latest compilations.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "runtimes/cpython/interpreter.h"

namespace torchbpf {

// By Dynamo's number for the function. `while_recording` is not set.
using Compilations = std::map<std::string, Recompilation>;

Compilations CompilationsOf(python::Interpreter* python);

// Nothing if there has been no compilation in between.
std::optional<Recompilation> MostRecompiled(const Compilations& before, const Compilations& now);

}  // namespace torchbpf
