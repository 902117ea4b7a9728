// The values that a thread's frames can reach by name, within a fixed budget. docs/safety.md lists their kinds.
#pragma once

#include <deque>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "runtimes/cpython/frames.h"
#include "runtimes/cpython/object_reader.h"
#include "torchbpf/python_state.h"

namespace torchbpf::python {

class ValueReader {
 public:
  // It follows attributes `depth` deep, besides those that the code spells out.
  ValueReader(ObjectReader& object_reader, Frames& frames, int depth)
      : object_reader_(object_reader), objects_(object_reader.objects()), frames_(frames), depth_(depth) {}

  // Add the outermost first. What the lines of `tests` name counts as near. Returns the paths that each of those names.
  std::map<int, std::vector<std::string>> AddFrame(const PyFrame& frame, int number, const Instructions& instructions,
                                                   const std::set<int>& tests);

  // Those that the frame's code does not name, as the functions that it has called may. Each module's are added once.
  void AddGlobals(const PyFrame& frame, int number);

  std::vector<Value> Finish();

  // The objects of classes that are written in Python, which it has come across. The nearest are first.
  const std::vector<Address>& instances() const { return instances_; }

 private:
  struct Node {
    int frame = 0;
    std::string path;
    Address object = 0;
    Use use = Use::kNone;
    int depth = 0;
    bool named = false;  // The code spells out this very path.
  };

  void Record(const Node& node);
  void Expand(const Node& node);

  ObjectReader& object_reader_;
  Objects& objects_;
  Frames& frames_;
  int depth_;
  std::deque<Node> queue_;
  std::set<std::pair<int, std::string>> queued_;
  absl::flat_hash_map<Address, int> expanded_in_;   // The outermost frame that has listed an object's parts.
  std::map<int, std::set<std::string>> constants_;  // By frame: the strings in its code.
  std::set<Address> modules_;
  std::vector<Value> values_;
  std::vector<Address> instances_;
};

// The paths that one line names, where there is no frame to tell which of their attributes are methods.
std::vector<std::string> PathsOnLine(Frames& frames, Objects& objects, Address code, const Instructions& instructions,
                                     int line);

// A file's path, or the scheme and host of a URL. Empty for any other text.
std::string PlaceIn(absl::string_view text);

}  // namespace torchbpf::python
