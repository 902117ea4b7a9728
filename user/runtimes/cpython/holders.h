// Who holds, or could release, an object that records no owner. The answers come from the threads' frames.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "runtimes/cpython/interpreter.h"

namespace torchbpf::python {

// The threads that are inside a `with` on `object`, directly or through a Condition, a multiprocessing lock or a
// @contextmanager.
std::vector<Party> ThreadsInsideWith(Interpreter& python, Address object);
std::vector<Party> ThreadsInsideWithOfType(Interpreter& python, absl::string_view type);

// Adds a reason with the line of the user's `with` on `lock`, if the resource's only party is inside one.
void NoteWhereTaken(Interpreter& python, Address lock, Resource& resource);

// The threads with a frame that can name `object` and whose code names one of `methods`, or that are inside a `with`
// on something that wraps it. `skip` leaves out those that are known to be waiting for it.
std::vector<Party> ThreadsThatUse(Interpreter& python, Address object, Names methods,
                                  const std::function<bool(const PyThread&)>& skip);

// For a lock that no one else could hold. A waiter may itself have taken it earlier, if it waits in a `with` and its
// function has an acquire() but no release(). Makes such waiters the parties, and returns whether there are any.
bool BlameUnreleasedAcquire(Interpreter& python, Address lock, const std::function<bool(const PyThread&)>& awaits_it,
                            Resource& resource);

// What the user's code calls the object, such as " 'self.lock'". Empty if it has no name near the wait.
std::string NameInCode(Interpreter& python, const PyThread& thread, Address object);

// The Condition that the thread sleeps on, having released its lock. 0 if it does not.
Address ConditionAwaitedBy(Interpreter& python, const PyThread& thread);

}  // namespace torchbpf::python
