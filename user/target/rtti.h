// The dynamic type of a C++ object in another process, from the run-time type information that survives stripping.
#pragma once

#include <string>

#include "absl/container/node_hash_map.h"
#include "absl/strings/string_view.h"
#include "target/memory.h"

namespace torchbpf {

class Rtti {
 public:
  explicit Rtti(Memory& memory) : memory_(memory) {}

  // Mangled, such as "N5torch8autograd6PyNodeE". Empty if `object` points to nothing polymorphic.
  const std::string& TypeOf(Address object);

  const std::string& TypeWithVtable(Address vtable);

  // Follows first bases only.
  bool IsA(Address object, absl::string_view mangled_base);

 private:
  const std::string& NameOf(Address type_info);

  Memory& memory_;
  absl::node_hash_map<Address, std::string> names_;
};

std::string DemangleType(const std::string& mangled);

}  // namespace torchbpf
