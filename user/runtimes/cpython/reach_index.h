// From an object to the threads that can get at it. A thousand threads may each wait for an object of their own, and
// must not each go through all the others.
#pragma once

#include <functional>
#include <vector>

#include "runtimes/cpython/reach.h"

namespace torchbpf::python {

// It serves for one inspection.
class ReachIndex {
 public:
  struct Entry {
    Interpreter* python = nullptr;
    const PyThread* thread = nullptr;
    const Reach* reach = nullptr;
  };
  // Equal for one object, or for its copies in several processes. 0 for one that no one will ask for.
  using KeyOf = uint64_t (*)(Interpreter& python, Address object);

  ReachIndex(const std::vector<Interpreter*>& pythons, KeyOf key_of);

  // Makes sure that the threads are in it as they have been `since` then. Following a thread's code is expensive, so it
  // puts off those that are `excused`, which has to depend on `question` alone.
  void Prepare(const JobView& job, Nanos since, uint64_t question, const std::function<bool(const Entry&)>& excused);

  const std::vector<Entry>& Reaching(uint64_t key) { return by_key_[key]; }
  // Those that could not be followed to the end.
  const std::vector<Entry>& incomplete() const { return incomplete_; }

 private:
  void Add(const JobView& job, Nanos since, Entry entry);

  KeyOf key_of_;
  std::vector<Entry> all_;
  std::vector<Entry> put_off_;
  std::optional<uint64_t> question_;
  std::optional<Nanos> oldest_;  // Of the reaches in it.
  bool fresh_ = false;
  absl::flat_hash_map<uint64_t, std::vector<Entry>> by_key_;
  std::vector<Entry> incomplete_;
};

}  // namespace torchbpf::python
