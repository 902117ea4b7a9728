// The tests, loops and handlers of the user's code that may have sent a rank its own way at some time.
#pragma once

#include <functional>
#include <set>
#include <span>
#include <vector>

#include "runtimes/cpython/frames.h"
#include "target/job_view.h"
#include "torchbpf/python_state.h"

namespace torchbpf::python {

// Gives the text of a line of some code.
using LineReader =
    std::function<std::string(const std::string& file, const std::string& function, Address code, int line)>;

// In the functions that UserFunctionsAround finds. A line may lead to a collective if it names one, if it names such a
// function, if the thread is on it, or if it is among `sites`, which are written as Operation::site is.
std::vector<Interned<Decision>> ReadDecisions(const ProcessView& process, Objects& objects, Frames& frames,
                                              std::span<const PyFrame> stack, std::span<const Address> instances,
                                              const std::set<std::string>& sites, const LineReader& text_of);

}  // namespace torchbpf::python
