#include "runtimes/cpython/code_tables.h"

#include <cstdint>

namespace torchbpf::python {
namespace {

constexpr int kMaxVarintBytes = 5;
constexpr int64_t kMaxLine = 100'000'000;
constexpr uint8_t kMore = 64;
constexpr uint8_t kDigit = 63;

uint8_t Take(absl::string_view& table) {
  if (table.empty()) return 0;
  const auto byte = static_cast<uint8_t>(table.front());
  table.remove_prefix(1);
  return byte;
}

// Line tables put the lowest digit first, and the sign in the lowest bit.
int64_t TakeLineDelta(absl::string_view& table) {
  int64_t value = 0;
  for (int i = 0; i < kMaxVarintBytes; ++i) {
    const uint8_t byte = Take(table);
    value |= static_cast<int64_t>(byte & kDigit) << (6 * i);
    if ((byte & kMore) == 0) break;
  }
  return (value & 1) != 0 ? -(value >> 1) : value >> 1;
}

// Exception tables put the highest digit first.
int64_t TakeHandlerField(absl::string_view& table) {
  int64_t value = 0;
  for (int i = 0; i < kMaxVarintBytes; ++i) {
    const uint8_t byte = Take(table);
    value = value << 6 | (byte & kDigit);
    if ((byte & kMore) == 0) break;
  }
  return value;
}

// Pairs of an offset step and a line step. In 3.9 a line begins after its offset step; in 3.10 it spans it.
int64_t LineFromPairs(bool spans, absl::string_view table, int64_t line, int offset) {
  constexpr int8_t kNoLine = -128;
  for (int64_t end = 0; table.size() >= 2;) {
    end += Take(table);
    const auto step = static_cast<int8_t>(Take(table));
    if (!spans && end > offset) return line;
    if (!spans || step != kNoLine) line += step;
    if (spans && end > offset) return line;
  }
  return spans ? 0 : line;
}

// Each entry starts with the only byte of it that has the top bit set, holding a form and a length.
int64_t LineFromLocations(absl::string_view table, int64_t line, int offset) {
  constexpr int kOneLine = 10;
  constexpr int kNoColumns = 13;
  constexpr int kNoLocation = 15;
  for (int64_t end = 0; !table.empty();) {
    const uint8_t head = Take(table);
    if ((head & 0x80) == 0) continue;
    const int form = head >> 3 & 15;
    if (form >= kOneLine && form < kNoColumns) line += form - kOneLine;
    if (form >= kNoColumns && form < kNoLocation) line += TakeLineDelta(table);
    end += int64_t{2} * ((head & 7) + 1);
    if (end > offset) return line;
  }
  return 0;
}

}  // namespace

int LineAt(int minor, absl::string_view table, int first_line, int offset) {
  const int64_t line = offset < 0    ? first_line
                       : minor >= 11 ? LineFromLocations(table, first_line, offset)
                                     : LineFromPairs(minor == 10, table, first_line, offset);
  return line > 0 && line < kMaxLine ? static_cast<int>(line) : 0;
}

int HandlerDepthAt(absl::string_view table, int offset) {
  while (!table.empty()) {
    const int64_t start = 2 * TakeHandlerField(table);
    const int64_t size = 2 * TakeHandlerField(table);
    TakeHandlerField(table);  // The handler's own offset.
    const int64_t depth = TakeHandlerField(table) >> 1;
    if (offset >= start && offset < start + size) return static_cast<int>(depth);
  }
  return 0;
}

}  // namespace torchbpf::python
