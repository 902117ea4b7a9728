// The user's functions that a thread is in, or may have been through.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "runtimes/cpython/frames.h"

namespace torchbpf::python {

// Their code objects: those of the frames, of the methods of `instances`, and of what their modules define or import.
std::vector<Address> UserFunctionsAround(Objects& objects, std::span<const PyFrame> stack,
                                         std::span<const Address> instances,
                                         const std::function<bool(const std::string& file)>& is_users);

}  // namespace torchbpf::python
