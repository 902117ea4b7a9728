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
  return {static_cast<int64_t>(taken), static_cast<int64_t>(length - taken), static_cast<int64_t>(length - taken)};
}

// An iterable dataset need not end.
LoopPosition PositionOfLoader(Objects& objects, Address iterator) {
  const std::optional<uint64_t> yielded = objects.Unsigned(objects.Attribute(iterator, "_num_yielded"));
  LoopPosition position{.taken = OfLength(yielded.value_or(kMostItems + 1), kMostItems).taken};
  const bool has_length = objects.Unsigned(objects.Attribute(iterator, "_dataset_kind")) == 0U;
  if (position.taken && has_length) position.countdown = -*position.taken;
  return position;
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
    if (objects.layout().minor < 12) return OfLength(fields[0], fields[3]);
    const std::optional<int64_t> left = OfLength(0, fields[2]).left;
    return {.left = left, .countdown = left};
  }
  if (type == "set_iterator") return {.countdown = OfLength(0, fields[3]).left};
  if (IsOneOf(type, {"dict_keyiterator", "dict_valueiterator", "dict_itemiterator"})) {
    return {.countdown = OfLength(fields[2], fields[1]).left};
  }
  if (type == "generator") return {.generator = iterator};
  if (wrappers > 0 && type == "enumerate") return PositionOf(objects, fields[1], wrappers - 1);
  if (wrappers > 0 && type == "zip") {
    const std::vector<Address> parts = objects.Elements(fields[1], 1);
    LoopPosition first = parts.empty() ? LoopPosition() : PositionOf(objects, parts[0], wrappers - 1);
    first.left.reset();  // Another part may be shorter.
    return first;
  }
  return objects.IsInstance(iterator, "_BaseDataLoaderIter") ? PositionOfLoader(objects, iterator) : LoopPosition();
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
