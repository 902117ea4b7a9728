#include "runtimes/cpython/objects.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "absl/strings/ascii.h"
#include "base/text.h"

namespace torchbpf::python {
namespace {

constexpr size_t kMaxStringLength = 1024;
constexpr size_t kMaxBytesSize = 1 << 20;
constexpr size_t kMaxBases = 32;
constexpr size_t kMaxFieldWords = 160;

// The same in every version.
constexpr uint64_t kInlineValuesFlag = 1 << 2;
constexpr uint64_t kManagedDictFlag = 1 << 4;
constexpr uint64_t kHeapTypeFlag = 1 << 9;
constexpr uint64_t kListSubclassFlag = 1 << 25;
constexpr uint64_t kTupleSubclassFlag = 1 << 26;
constexpr uint64_t kDictSubclassFlag = 1 << 29;

// A str may hold a lone surrogate, and what only looks like one may hold anything.
void AppendUtf8(int32_t code, std::string& text) {
  constexpr int32_t kReplacement = 0xfffd;
  std::array<uint8_t, 4> bytes{};
  const auto size = utf8proc_encode_char(utf8proc_codepoint_valid(code) ? code : kReplacement, bytes.data());
  text.append(bytes.begin(), bytes.begin() + size);
}

}  // namespace

const std::string& Objects::TypeName(Address object) {
  const Address type = LooksLikePointer(object) ? TypeOf(object) : 0;
  const auto [slot, is_new] = type_names_.try_emplace(LooksLikePointer(type) ? type : 0);
  if (is_new && slot->first != 0) {
    // The type of a type's type is `type`, which is its own. Little else in memory has that shape.
    const Address root = TypeOf(TypeOf(type));
    const Address top = TypeOf(root);
    if (top != 0 && TypeOf(top) == top) {
      slot->second = memory_.CString(memory_.Follow(type, layout_.type_name), 256).value_or("");
    }
  }
  return slot->second;
}

const std::string& Objects::String(Address object) {
  const auto [slot, is_new] = strings_.try_emplace(object);
  if (!is_new || TypeName(object) != "str") return slot->second;
  const int state = memory_.Read<uint8_t>(object + layout_.string_state + layout_.string_kind_bit / 8).value_or(0) >>
                    layout_.string_kind_bit % 8;
  const size_t width = state & 7;
  const bool compact = (state & 8) != 0;
  const bool ascii = (state & 16) != 0;
  if (!compact || (width != 1 && width != 2 && width != 4)) return slot->second;
  std::string data(std::min(FirstField(object), kMaxStringLength) * width, '\0');
  if (!memory_.ReadBytes(object + (ascii ? layout_.ascii_data : layout_.unicode_data), data.data(), data.size())) {
    return slot->second;
  }
  for (size_t i = 0; i < data.size(); i += width) {
    int32_t code = 0;
    std::memcpy(&code, &data[i], width);
    AppendUtf8(code, slot->second);
  }
  return slot->second;
}

std::string Objects::Bytes(Address object) {
  if (TypeName(object) != "bytes") return "";
  std::string data(std::min(FirstField(object), kMaxBytesSize), '\0');
  return memory_.ReadBytes(object + layout_.bytes_data, data.data(), data.size()) ? data : "";
}

std::optional<int64_t> Objects::Signed(Address object, uint64_t most_digits) {
  if (!IsOneOf(TypeName(object), {"int", "bool"})) return std::nullopt;
  const uint64_t header = FirstField(object);
  const bool negative = layout_.minor >= 12 ? (header & 3) == 2 : static_cast<int64_t>(header) < 0;
  const uint64_t count = layout_.minor >= 12 ? header >> 3 : negative ? -header : header;
  if (count > most_digits) return std::nullopt;
  uint64_t value = 0;
  for (uint64_t i = 0; i < count; ++i) {
    const std::optional<uint32_t> digit = memory_.Read<uint32_t>(object + layout_.int_digits + 4 * i);
    if (!digit) return std::nullopt;
    value |= uint64_t{*digit} << (30 * i);
  }
  return static_cast<int64_t>(negative ? -value : value);
}

std::optional<uint64_t> Objects::Unsigned(Address object) {
  const std::optional<int64_t> value = Signed(object);
  return value >= 0 ? std::optional<uint64_t>(*value) : std::nullopt;
}

bool Objects::HasTypeFlag(Address object, uint64_t flag) {
  return !TypeName(object).empty() && (memory_.Follow(TypeOf(object), layout_.type_flags) & flag) != 0;
}

// An extension's types have their module in their name.
bool Objects::HasPythonClass(Address object) {
  return HasTypeFlag(object, kHeapTypeFlag) && !absl::StrContains(TypeName(object), '.');
}

bool Objects::IsScalar(Address object) {
  return IsOneOf(TypeName(object), {"", "str", "int", "NoneType", "bool", "float", "bytes"});
}

bool Objects::IsInstance(Address object, absl::string_view type) {
  if (TypeName(object) == type) return true;
  if (!HasTypeFlag(object, kHeapTypeFlag) && !IsException(object)) return false;
  return std::ranges::any_of(
      Elements(memory_.Follow(TypeOf(object), layout_.type_bases), kMaxBases),
      [&](Address base) { return memory_.CString(memory_.Follow(base, layout_.type_name), 256) == type; });
}

// A list of blocks, each with a link at either end.
std::vector<Address> Objects::DequeElements(Address deque, size_t limit) {
  constexpr int kFirstBlock = 8;
  constexpr int kFirstIndex = 24;
  constexpr size_t kBlockLength = 64;
  std::vector<Address> elements;
  const size_t count = std::min(FirstField(deque), limit);
  size_t index = memory_.Follow(deque, layout_.body + kFirstIndex) % kBlockLength;
  for (Address block = memory_.Follow(deque, layout_.body + kFirstBlock); block != 0 && elements.size() < count;
       index = 0) {
    const std::vector<Address> part =
        memory_.Words(block + 8 * (index + 1), std::min(kBlockLength - index, count - elements.size()));
    if (part.empty()) break;
    elements.insert(elements.end(), part.begin(), part.end());
    block = memory_.Follow(block, 8 * (kBlockLength + 1));
  }
  return elements;
}

// A table of keys and hashes. A deleted entry has the hash -1.
std::vector<Address> Objects::SetElements(Address set, size_t limit) {
  const std::vector<uint64_t> words = memory_.Words(memory_.Follow(set, layout_.set_table),
                                                    2 * std::min(memory_.Follow(set, layout_.set_mask) + 1, 8 * limit));
  std::vector<Address> elements;
  for (size_t i = 0; i + 1 < words.size() && elements.size() < limit; i += 2) {
    if (words[i] != 0 && words[i + 1] != ~uint64_t{0}) elements.push_back(words[i]);
  }
  return elements;
}

std::vector<Address> Objects::Elements(Address sequence, size_t limit) {
  if (TypeName(sequence) == "collections.deque") return DequeElements(sequence, limit);
  if (IsOneOf(TypeName(sequence), {"set", "frozenset"})) return SetElements(sequence, limit);
  if (!HasTypeFlag(sequence, kListSubclassFlag | kTupleSubclassFlag)) return {};
  return memory_.Words(HasTypeFlag(sequence, kListSubclassFlag) ? memory_.Follow(sequence, layout_.list_items)
                                                                : sequence + layout_.tuple_items,
                       std::min(FirstField(sequence), limit));
}

std::vector<Address> Objects::WeakSetMembers(Address set) {
  std::vector<Address> members = Elements(Attribute(set, "data"));
  for (Address& member : members) member = memory_.Follow(member, layout_.body);
  std::erase_if(members, [&](Address member) { return IsScalar(member); });
  return members;
}

Items Objects::OwnAttributesOfClass(Address type) {
  if ((memory_.Follow(type, layout_.type_flags) & kHeapTypeFlag) == 0) return {};
  return DictItems(memory_.Follow(type, layout_.type_dict));
}

Items Objects::ClassAttributes(Address type) {
  Items items;
  for (const Address base : Elements(memory_.Follow(type, layout_.type_bases), kMaxBases)) {
    if (items.size() <= kMaxItems) std::ranges::copy(OwnAttributesOfClass(base), std::back_inserter(items));
  }
  return items;
}

// The layouts of these differ between versions, and some are not published. So any word that is an object is taken.
std::vector<Address> Objects::Fields(Address object) {
  const std::string& type = TypeName(object);
  if (type == "function") {
    return {memory_.Follow(object, layout_.function_closure), memory_.Follow(object, layout_.function_defaults)};
  }
  const bool has_fields = StartsWithAny(
      type, {"cell", "functools.partial", "staticmethod", "classmethod", "property", "_asyncio.", "uvloop."});
  if (!has_fields && (!HasPythonClass(object) || IsClass(object))) {
    return {};
  }
  const size_t header = std::min<size_t>(layout_.body / 8, kMaxFieldWords);
  const size_t words =
      std::clamp<size_t>(memory_.Follow(TypeOf(object), layout_.type_basic_size) / 8, header, kMaxFieldWords);
  std::vector<Address> fields = memory_.Words(object + layout_.body, words - header);
  std::erase_if(fields, [&](Address field) { return IsScalar(field); });
  return fields;
}

// A key table is a header, a hash index and then the entries. With `values`, the table is one that instances share.
Items Objects::Entries(Address keys, Address values) {
  const std::vector<uint64_t> header = memory_.Words(keys, 5);
  if (header.size() < 5) return {};
  Address entries = 0;
  uint64_t count = 0;
  size_t stride = 3;  // A hash, a key and a value.
  if (layout_.minor >= 11) {
    entries = keys + 32 + (uint64_t{1} << (header[1] >> 8 & 0x3f));
    count = header[3];
    if ((header[1] >> 16 & 0xff) != 0) stride = 2;  // String keys carry their own hash.
  } else {
    const uint64_t slots = header[1];
    entries = keys + 40 + slots * (slots <= 0xff ? 1 : slots <= 0xffff ? 2 : 4);
    count = header[4];
  }
  if (values != 0 && layout_.minor >= 13) {
    count = std::min<uint64_t>(count, memory_.Read<uint8_t>(values).value_or(0));  // Its capacity.
    values += 8;
  }
  const std::vector<uint64_t> words = memory_.Words(entries, std::min(count, kMaxItems) * stride);
  Items items;
  for (size_t i = 0; i < words.size() / stride; ++i) {
    const Address key = words[(i + 1) * stride - 2];
    const Address value = values != 0 ? memory_.Follow(values + 8 * i) : words[(i + 1) * stride - 1];
    if (key != 0 && value != 0) items.emplace_back(key, value);
  }
  return items;
}

Items Objects::DictItems(Address dict) {
  if (!HasTypeFlag(dict, kDictSubclassFlag)) return {};
  return Entries(memory_.Follow(dict, layout_.dict_keys), memory_.Follow(dict, layout_.dict_values));
}

// A class with __slots__ has a descriptor for each, which leads to its offset in the instance.
Items Objects::Slots(Address object) {
  constexpr int kMemberOffset = 16;
  if (!HasPythonClass(object)) return {};
  const auto [known, is_new] = slot_offsets_.try_emplace(TypeOf(object));
  for (const auto& [name, member] : is_new ? ClassAttributes(TypeOf(object)) : Items()) {
    if (TypeName(member) != "member_descriptor") continue;
    known->second.emplace_back(name, memory_.Follow(memory_.Follow(member, layout_.member_definition), kMemberOffset));
  }
  Items slots;
  for (const auto& [name, offset] : known->second) {
    if (const Address value = memory_.Follow(object + offset)) slots.emplace_back(name, value);
  }
  return slots;
}

Items Objects::Attributes(Address object) {
  if (TypeName(object).empty()) return {};
  const Address type = TypeOf(object);
  const uint64_t flags = memory_.Follow(type, layout_.type_flags);
  if (layout_.minor < 11 || (flags & kManagedDictFlag) == 0) {
    const auto offset = static_cast<int64_t>(memory_.Follow(type, layout_.type_dict_offset));
    return offset > 0 ? DictItems(memory_.Follow(object, offset)) : Slots(object);
  }
  // Until someone asks for __dict__, the values lie in an array of their own, in the order of the type's shared keys.
  const Address dict = memory_.Follow(object, layout_.object_dict);
  Address values = 0;
  if (layout_.minor == 11) values = memory_.Follow(object, -32);
  if (layout_.minor == 12 && (dict & 1) != 0) values = dict + 1;
  if (layout_.minor >= 13 && (flags & kInlineValuesFlag) != 0) {
    const Address inline_values = object + memory_.Follow(type, layout_.type_basic_size);
    const bool valid = memory_.Read<uint8_t>(inline_values + 3).value_or(0) != 0;
    if (valid) values = inline_values;
  }
  return values != 0 ? Entries(memory_.Follow(type, layout_.type_shared_keys), values) : DictItems(dict);
}

Address Objects::ValueOf(const Items& items, absl::string_view key) {
  for (const auto& [name, value] : items) {
    if (String(name) == key) return value;
  }
  return 0;
}

Address Objects::SelfOf(Address method) {
  const bool bound = IsOneOf(TypeName(method), {"method", "builtin_function_or_method", "builtin_method"});
  return bound ? memory_.Follow(method, layout_.method_self) : 0;
}

}  // namespace torchbpf::python
