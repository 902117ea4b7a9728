// Which objects a thread's code can get at. Nothing records who will set an event or fill a queue, so this stands in.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "runtimes/cpython/interpreter.h"

namespace torchbpf::python {

// What an object refers to, but for its class. Of a container or its attributes, only the first `limit`.
std::vector<Address> Referents(Objects& objects, Address object, size_t limit);

// Calls `visit` for each object that the frame can name: its variables, their attributes and elements, and theirs.
void VisitReachable(Interpreter& python, const PyFrame& frame, const std::function<void(Address)>& visit);
void VisitFrom(Objects& objects, std::vector<Address> roots, const std::function<void(Address)>& visit);

// The same for the innermost few frames that are no plumbing: the objects near what the thread is doing. Nearest first.
const std::vector<Address>& NearbyObjects(Interpreter& python, const PyThread& thread);

// All that some code could come to use, by following the names in it to variables, attributes and further functions.
struct Reach {
  absl::flat_hash_set<Address> objects;
  absl::flat_hash_set<uint64_t> names;  // Fingerprints.
  bool complete = true;                 // False if there was too much to follow.
  Nanos found_at = 0;

  bool Mentions(Names wanted) const;
  bool Mentions(std::span<const std::string> wanted) const;
};

// That of the thread's frames. One from an earlier inspection is given again if it is younger than `since`, and the
// thread has not run meanwhile.
const Reach& ReachOf(const JobView& job, Interpreter& python, const PyThread& thread, Nanos since);

Reach ReachOfFunction(Interpreter& python, Address function);

}  // namespace torchbpf::python
