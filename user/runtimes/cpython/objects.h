// Python objects in another process. An address of 0 stands for "none, or unreadable", and is accepted everywhere.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "absl/strings/string_view.h"
#include "process/memory.h"
#include "runtimes/cpython/layout.h"

namespace torchbpf::python {

// Where the fields of a built-in object start, after its reference count and type.
inline constexpr int kBody = 16;

using Items = std::vector<std::pair<Address, Address>>;

// Remembers names by address, so one of these serves for one look.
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

  // Of a tuple or a list.
  std::vector<Address> Elements(Address sequence);

  Items DictItems(Address dict);
  Address DictValue(Address dict, absl::string_view key) { return ValueOf(DictItems(dict), key); }

  // An instance's or a module's own attributes, wherever the version keeps them.
  Items Attributes(Address object);
  Address Attribute(Address object, absl::string_view name) { return ValueOf(Attributes(object), name); }
  Address ValueOf(const Items& items, absl::string_view key);

  // What a bound method, built in or not, is bound to.
  Address SelfOf(Address method);

 private:
  Items Entries(Address keys, Address values);

  Memory& memory_;
  const Layout& layout_;
  absl::node_hash_map<Address, std::string> type_names_;
  absl::node_hash_map<Address, std::string> strings_;
};

}  // namespace torchbpf::python
