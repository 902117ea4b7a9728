#include "runtimes/cpython/objects.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/ascii.h"
#include "base/text.h"

namespace torchbpf::python {
namespace {

constexpr size_t kMaxStringLength = 1024;
constexpr size_t kMaxBytesSize = 1 << 20;
constexpr size_t kMaxItems = 65536;

// The same in every version.
constexpr int kType = 8;
constexpr int kSize = 16;
constexpr int kTypeName = 24;
constexpr int kDigits = 24;
constexpr int kListItems = 24;
constexpr int kMethodSelf = 24;
constexpr int kStringState = 32;
constexpr int kBytesData = 32;
constexpr uint64_t kInlineValuesFlag = 1 << 2;
constexpr uint64_t kManagedDictFlag = 1 << 4;
constexpr uint64_t kDictSubclassFlag = 1 << 29;

void AppendUtf8(uint32_t code, std::string& text) {
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  if (code > 0x10ffff || (code >= 0xd800 && code < 0xe000)) code = 0xfffd;
  const int following = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text += static_cast<char>((0xff80 >> following) | (code >> (6 * following)));
  for (int i = following - 1; i >= 0; --i) text += static_cast<char>(0x80 | ((code >> (6 * i)) & 0x3f));
}

}  // namespace

const std::string& Objects::TypeName(Address object) {
  const Address type = LooksLikePointer(object) ? memory_.Follow(object, kType) : 0;
  const auto [slot, is_new] = type_names_.try_emplace(LooksLikePointer(type) ? type : 0);
  if (is_new && slot->first != 0) {
    // The type of a type's type is `type`, which is its own. Little else in memory has that shape.
    const Address root = memory_.Follow(memory_.Follow(type, kType), kType);
    const Address top = memory_.Follow(root, kType);
    if (top != 0 && memory_.Follow(top, kType) == top) {
      slot->second = memory_.CString(memory_.Follow(type, kTypeName), 256).value_or("");
    }
  }
  return slot->second;
}

const std::string& Objects::String(Address object) {
  const auto [slot, is_new] = strings_.try_emplace(object);
  if (!is_new || TypeName(object) != "str") return slot->second;
  const uint8_t state = memory_.Read<uint8_t>(object + kStringState).value_or(0);
  const size_t width = state >> 2 & 7;
  const bool compact = (state & 0x20) != 0;
  const bool ascii = (state & 0x40) != 0;
  if (!compact || (width != 1 && width != 2 && width != 4)) return slot->second;
  std::string data(std::min(memory_.Follow(object, kSize), kMaxStringLength) * width, '\0');
  if (!memory_.ReadBytes(object + (ascii ? layout_.ascii_data : layout_.unicode_data), data.data(), data.size())) {
    return slot->second;
  }
  for (size_t i = 0; i < data.size(); i += width) {
    uint32_t code = 0;
    std::memcpy(&code, &data[i], width);
    AppendUtf8(code, slot->second);
  }
  return slot->second;
}

std::string Objects::Bytes(Address object) {
  if (TypeName(object) != "bytes") return "";
  std::string data(std::min(memory_.Follow(object, kSize), kMaxBytesSize), '\0');
  return memory_.ReadBytes(object + kBytesData, data.data(), data.size()) ? data : "";
}

std::optional<uint64_t> Objects::Unsigned(Address object) {
  if (!IsOneOf(TypeName(object), {"int", "bool"})) return std::nullopt;
  const uint64_t header = memory_.Follow(object, kSize);
  const uint64_t count = layout_.minor >= 12 ? header >> 3 : header;
  if (count > 3 || (layout_.minor >= 12 && (header & 3) == 2)) return std::nullopt;
  uint64_t value = 0;
  for (uint64_t i = 0; i < count; ++i) {
    const std::optional<uint32_t> digit = memory_.Read<uint32_t>(object + kDigits + 4 * i);
    if (!digit) return std::nullopt;
    value |= uint64_t{*digit} << (30 * i);
  }
  return value;
}

std::vector<Address> Objects::Elements(Address sequence) {
  const std::string& type = TypeName(sequence);
  if (type != "tuple" && type != "list") return {};
  return memory_.Words(type == "list" ? memory_.Follow(sequence, kListItems) : sequence + layout_.tuple_items,
                       std::min(memory_.Follow(sequence, kSize), kMaxItems));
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
  if (TypeName(dict).empty()) return {};
  if ((memory_.Follow(memory_.Follow(dict, kType), layout_.type_flags) & kDictSubclassFlag) == 0) return {};
  return Entries(memory_.Follow(dict, layout_.dict_keys), memory_.Follow(dict, layout_.dict_values));
}

Items Objects::Attributes(Address object) {
  if (TypeName(object).empty()) return {};
  const Address type = memory_.Follow(object, kType);
  const uint64_t flags = memory_.Follow(type, layout_.type_flags);
  if (layout_.minor < 11 || (flags & kManagedDictFlag) == 0) {
    const auto offset = static_cast<int64_t>(memory_.Follow(type, layout_.type_dict_offset));
    return offset > 0 ? DictItems(memory_.Follow(object, offset)) : Items();
  }
  // Until someone asks for __dict__, the values lie in an array of their own, in the order of the type's shared keys.
  const Address dict = memory_.Follow(object, -24);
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
  return bound ? memory_.Follow(method, kMethodSelf) : 0;
}

}  // namespace torchbpf::python
