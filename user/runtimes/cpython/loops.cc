#include "runtimes/cpython/loops.h"

namespace torchbpf::python {
namespace {

constexpr size_t kMaxSlotsSearched = 48;
constexpr int kMaxWrappers = 4;
constexpr uint64_t kMostItems = uint64_t{1} << 48;

// From a type's flags to its slots for __iter__ and __next__.
constexpr int kFlagsToIter = 48;
constexpr int kFlagsToNext = 56;

bool IsIterator(Objects& objects, Address object) {
  const Address flags = objects.TypeOf(object) + objects.layout().type_flags;
  return !objects.TypeName(object).empty() && objects.memory().Follow(flags, kFlagsToIter) != 0 &&
         objects.memory().Follow(flags, kFlagsToNext) != 0;
}

LoopPosition OfLength(uint64_t taken, uint64_t length) {
  if (taken > length || length > kMostItems) return {};
  return {static_cast<int64_t>(taken), static_cast<int64_t>(length - taken)};
}

// A generator may drop items or read ahead, so the loops inside it say nothing of the one that it feeds.
LoopPosition PositionOf(Objects& objects, Address iterator, int wrappers) {
  const std::string& type = objects.TypeName(iterator);
  std::vector<uint64_t> fields = objects.memory().Words(iterator + objects.layout().body, 4);
  fields.resize(4, ~uint64_t{0});
  if (type == "list_iterator" || type == "tuple_iterator") {
    return fields[1] != 0 ? OfLength(fields[0], objects.FirstField(fields[1])) : LoopPosition();
  }
  if (type == "range_iterator") {
    return objects.layout().minor < 12 ? OfLength(fields[0], fields[3])
                                       : LoopPosition{.left = OfLength(0, fields[2]).left};
  }
  if (wrappers > 0 && type == "enumerate") return PositionOf(objects, fields[1], wrappers - 1);
  if (wrappers > 0 && type == "zip") {
    const std::vector<Address> parts = objects.Elements(fields[1], 1);
    return {.taken = parts.empty() ? std::nullopt : PositionOf(objects, parts[0], wrappers - 1).taken};
  }
  if (!objects.IsInstance(iterator, "_BaseDataLoaderIter")) return {};
  return {.taken = OfLength(objects.Unsigned(objects.Attribute(iterator, "_num_yielded")).value_or(kMostItems + 1),
                            kMostItems)
                       .taken};
}

}  // namespace

// The bottom of the value stack has one iterator for each loop, among the slots of `with` blocks and handlers.
std::vector<LoopPosition> PositionsOfLoops(Frames& frames, Objects& objects, const PyFrame& frame, size_t count) {
  const std::vector<uint64_t> words = count > 0 ? frames.ValueStack(frame, kMaxSlotsSearched) : std::vector<uint64_t>();
  std::vector<LoopPosition> positions;
  for (size_t slot = 0; slot + 1 < words.size() && positions.size() < count; ++slot) {
    const Address object = frames.Untagged(words[slot]);
    if (frames.IsNamedExit(object)) {
      ++slot;  // The context manager may be an iterator too, as a file is.
    } else if (IsIterator(objects, object)) {
      positions.push_back(PositionOf(objects, object, kMaxWrappers));
    } else if (objects.layout().minor >= 15 && (words[slot + 1] & 3) == 3 && !objects.IsException(object) &&
               objects.TypeName(object) != "NoneType" && !objects.TypeName(object).empty()) {
      // From 3.15 a built-in sequence stands for its own iterator, with its index above it.
      const bool listed = IsOneOf(objects.TypeName(object), {"list", "tuple"});
      positions.push_back(listed ? OfLength(words[slot + 1] >> 2, objects.FirstField(object)) : LoopPosition());
    }
  }
  positions.resize(count);
  return positions;
}

}  // namespace torchbpf::python
