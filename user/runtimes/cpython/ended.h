// The threads and child processes that a Python process has lost. Its objects outlive them, so this needs no history.
#pragma once

#include <map>
#include <vector>

#include "runtimes/cpython/interpreter.h"
#include "runtimes/runtime.h"

namespace torchbpf::python {

struct EndedThread {
  Address object = 0;  // Its threading.Thread. 0 if it is known only from the log.
  Party party;
};

const std::vector<EndedThread>& EndedThreads(const JobView& job, Interpreter& python);

// "has exited" for an object that is no thread which has ended.
Party EndOfThreadObject(const JobView& job, Interpreter& python, Address thread);

struct EndedChild {
  Party party;
  bool failed = false;
  bool noticed = true;  // Its parent has collected its status.
};

// Adds the process of a Popen object, if that has ended.
void AddChildObject(const JobView& job, Interpreter& python, Address popen, std::map<int, EndedChild>& ended);

// By pid. To what the kernel shows, it adds multiprocessing's Process objects, and the Popen objects near `waiter`.
std::map<int, EndedChild> EndedChildren(const Readings& readings, const ProcessView& parent,
                                        const ThreadView* waiter = nullptr);

// Adds to `parties`, which are the live ones, the children and siblings of `process` that have failed and so may have
// been its peer. With `retries` the waiter would go on to a new peer, and a parent that has noticed a death may have
// dealt with it. Such a death then counts only if the process was killed without being asked to stop, and no one lives
// that could have taken its place.
void AddFailedPeers(const Readings& readings, const ProcessView& process, bool retries, std::vector<Party>& parties);

}  // namespace torchbpf::python
