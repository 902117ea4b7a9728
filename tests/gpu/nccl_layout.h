// Where the NCCL under test keeps things. nccl_layout.py generates the two tables from its DWARF and its symbols, so
// they serve for a stripped copy too.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

struct Extent {
  std::string_view name;
  uint64_t start = 0;
  uint64_t size = 0;
};

std::span<const Extent> NcclFields();   // In bits. A struct as a whole has a row too.
std::span<const Extent> NcclSymbols();  // In bytes, from where the library is loaded.

inline Extent Named(std::span<const Extent> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &Extent::name);
  if (found == table.end()) throw std::out_of_range("this NCCL has no " + std::string(name));
  return *found;
}

// One of NCCL's structs, whose members are looked up by name.
class Struct {
 public:
  Struct(std::string_view type, void* address) : type_(type), address_(static_cast<char*>(address)) {}

  // The next but `index` of an array.
  Struct operator[](size_t index) const { return {type_, address_ + index * Named(NcclFields(), type_).size / 8}; }

  template <typename T>
  T* AddressOf(std::string_view member) const {
    return reinterpret_cast<T*>(address_ + Find(member).start / 8);
  }

  template <typename T>
  T* Pointer(std::string_view member) const {
    return *AddressOf<T*>(member);
  }

  // Of any width, and taken to be unsigned. A rank of -1 comes back as an int.
  int64_t Number(std::string_view member) const {
    const Extent field = Find(member);
    uint64_t bits = 0;
    std::memcpy(&bits, address_ + field.start / 8, (field.start % 8 + field.size + 7) / 8);
    return static_cast<int64_t>(bits >> field.start % 8 & ~uint64_t{0} >> (64 - field.size));
  }
  int Int(std::string_view member) const { return static_cast<int>(Number(member)); }

 private:
  Extent Find(std::string_view member) const { return Named(NcclFields(), std::string(type_).append(".") += member); }

  std::string_view type_;
  char* address_;
};
