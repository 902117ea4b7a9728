// Python objects in another process. An address of 0 stands for "none, or unreadable", and is accepted everywhere.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "absl/strings/string_view.h"
#include "runtimes/cpython/layout.h"
#include "target/memory.h"

namespace torchbpf::python {

inline constexpr size_t kMaxItems = 65536;

using Items = std::vector<std::pair<Address, Address>>;

// Remembers names by address, so one of these serves for one inspection.
class Objects {
 public:
  Objects(Memory& memory, const Layout& layout) : memory_(memory), layout_(layout) {}

  Memory& memory() const { return memory_; }
  const Layout& layout() const { return layout_; }

  // "_thread.lock" for a built-in type, "Condition" for a class. Empty if `object` is no object.
  const std::string& TypeName(Address object);

  // As UTF-8. Empty if `object` is no string.
  const std::string& String(Address object);
  std::string Bytes(Address object);
  std::optional<uint64_t> Unsigned(Address object);

  // A digit has 30 bits. Of three, the highest bits are lost.
  std::optional<int64_t> Signed(Address object, uint64_t most_digits = 3);

  // Whether its class, or a base of that, has this name.
  bool IsInstance(Address object, absl::string_view type);
  bool IsException(Address object) { return HasTypeFlag(object, 1 << 30); }
  bool IsClass(Address object) { return HasTypeFlag(object, 1U << 31); }
  bool HasPythonClass(Address object);
  // A number, a string, None or the like, which refers to nothing.
  bool IsScalar(Address object);

  // Of a tuple, a list, a deque or a set.
  std::vector<Address> Elements(Address sequence, size_t limit = kMaxItems);
  std::vector<Address> WeakSetMembers(Address set);

  Items DictItems(Address dict);
  Address DictValue(Address dict, absl::string_view key) { return ValueOf(DictItems(dict), key); }

  // An instance's or a module's own attributes, wherever the version keeps them.
  Items Attributes(Address object);
  Address Attribute(Address object, absl::string_view name) { return ValueOf(Attributes(object), name); }
  Address ValueOf(const Items& items, absl::string_view key);

  // Those of a class that is written in Python, and of its bases.
  Items ClassAttributes(Address type);
  Items OwnAttributesOfClass(Address type);
  Address TypeOf(Address object) { return memory_.Follow(object, layout_.object_type); }

  // The first word after the header: a container's size, or what a cell, a weak reference or a wrapper leads to.
  Address FirstField(Address object) { return memory_.Follow(object, layout_.body); }

  // What an object keeps outside its attributes: slots, the fields of a type written in C, or a function's closure.
  std::vector<Address> Fields(Address object);

  // What a bound method, built in or not, is bound to.
  Address SelfOf(Address method);

 private:
  Items Slots(Address object);
  Items Entries(Address keys, Address values);
  bool HasTypeFlag(Address object, uint64_t flag);
  std::vector<Address> DequeElements(Address deque, size_t limit);
  std::vector<Address> SetElements(Address set, size_t limit);

  Memory& memory_;
  const Layout& layout_;
  absl::node_hash_map<Address, std::string> type_names_;
  absl::node_hash_map<Address, std::string> strings_;
  absl::flat_hash_map<Address, Items> slot_offsets_;  // By type.
};

}  // namespace torchbpf::python
