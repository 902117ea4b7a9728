// What can be told of a Python object without running any of its code. It never reads a tensor's or an array's data.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtimes/cpython/bytecode_names.h"
#include "runtimes/cpython/objects.h"
#include "target/rtti.h"

namespace torchbpf::python {

enum class ObjectKind {
  kUnreadable,
  kNone,
  kInteger,  // Booleans too.
  kFloat,
  kEnum,
  kString,
  kBytes,
  kSequence,  // A list or a tuple.
  kSize,      // torch.Size.
  kDict,
  kCollection,  // A set, a deque or a range.
  kTensor,
  kArray,
  kPath,
  kTorchModule,
  kInstance,  // Of any other class that is written in Python.
  kCode,      // A function, a class or a module.
  kOpaque,
};

// Remembers classes by address, so one of these serves for one inspection.
class ObjectReader {
 public:
  explicit ObjectReader(Objects& objects) : objects_(objects), memory_(objects.memory()), rtti_(objects.memory()) {}

  Objects& objects() const { return objects_; }

  ObjectKind KindOf(Address object);

  // An integer, a boolean, a member of an enum or a torch.Size, as Python prints it. Empty for anything else.
  std::string Scalar(Address object);
  std::optional<double> Float(Address object);
  // What len() would give, also for a class whose __len__ only passes on that of an attribute, and for a DataLoader.
  std::optional<int64_t> Length(Address object) { return Length(object, kMaxSteps); }
  std::optional<std::vector<int64_t>> Shape(Address object);
  // The text of a string or of a pathlib path.
  const std::string& Text(Address object);

  // What getattr() would give, also through a property that only returns another attribute. 0 for a method.
  Address Member(Address object, absl::string_view name) { return Member(object, name, kMaxSteps); }

 private:
  static constexpr int kMaxSteps = 8;

  ObjectKind KindOfClass(Address object);
  std::optional<int64_t> Length(Address object, int steps);
  std::optional<int64_t> LengthInTorch(Address object, absl::string_view owner, int steps);
  Address Member(Address object, absl::string_view name, int steps);

  struct ClassMember {
    Address value = 0;
    Address owner = 0;
  };
  ClassMember Lookup(Address type, absl::string_view name);

  // What a getter's attributes lead to, and the name of the function that it passes that to.
  std::pair<Address, std::string> Follow(Address function, Address self, int steps);

  Objects& objects_;
  Memory& memory_;
  Rtti rtti_;
  absl::flat_hash_map<Address, ObjectKind> kinds_;                                         // By class.
  absl::node_hash_map<Address, absl::flat_hash_map<absl::string_view, Address>> members_;  // Likewise.
};

// "(4, 8)", "(4,)".
std::string FormatShape(const std::vector<int64_t>& sizes);

}  // namespace torchbpf::python
