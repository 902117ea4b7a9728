// Futures that no code on a stack will complete, but a callback will.
#pragma once

#include <optional>
#include <vector>

#include "runtimes/asyncio/event_loops.h"

namespace torchbpf::asyncio {

// The tasks whose ending calls something that refers to `future`, as with gather, wait, shield and a TaskGroup.
std::vector<Party> TasksThatComplete(python::Interpreter& python, const EventLoops& loops, Address future);

inline constexpr int kNoDescriptor = -1;

// If a callback that is registered with the loop refers to `object`: the descriptor that it is called for, or
// kNoDescriptor for a timer, a signal, or where that cannot be told.
std::optional<int> SourceThatCompletes(python::Interpreter& python, Address loop, Address object);

// What the callbacks of a future, of asyncio or of concurrent.futures, refer to.
std::vector<Address> ObjectsOfCallbacks(python::Interpreter& python, Address future);

}  // namespace torchbpf::asyncio
