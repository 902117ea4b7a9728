#include "runtimes/cpython/code_tables.h"

#include <algorithm>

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
template <typename Visitor>
void VisitPairs(bool spans, absl::string_view table, int64_t line, Visitor visit) {
  constexpr int8_t kNoLine = -128;
  for (int64_t end = 0; table.size() >= 2;) {
    end += Take(table);
    const auto step = static_cast<int8_t>(Take(table));
    if (!spans && !visit(end, line)) return;
    if (!spans || step != kNoLine) line += step;
    if (spans && !visit(end, line)) return;
  }
  if (!spans) visit(INT64_MAX, line);
}

// Each entry starts with the only byte of it that has the top bit set, holding a form and a length.
template <typename Visitor>
void VisitLocations(absl::string_view table, int64_t line, Visitor visit) {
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
    if (!visit(end, line)) return;
  }
}

// Calls `visit(end, line)` for each run of instructions in turn, until that returns false.
template <typename Visitor>
void VisitLines(int minor, absl::string_view table, int first_line, Visitor visit) {
  if (minor >= 11) {
    VisitLocations(table, first_line, visit);
  } else {
    VisitPairs(minor == 10, table, first_line, visit);
  }
}

int LineOrZero(int64_t line) { return line > 0 && line < kMaxLine ? static_cast<int>(line) : 0; }

HandlerRange TakeHandler(absl::string_view& table) {
  HandlerRange handler;
  handler.start = 2 * TakeHandlerField(table);
  handler.end = handler.start + 2 * TakeHandlerField(table);
  handler.target = 2 * TakeHandlerField(table);
  handler.depth = static_cast<int>(TakeHandlerField(table) >> 1);
  return handler;
}

}  // namespace

int LineAt(int minor, absl::string_view table, int first_line, int offset) {
  if (offset < 0) return LineOrZero(first_line);
  int found = 0;
  VisitLines(minor, table, first_line, [&](int64_t end, int64_t line) {
    if (end > offset) found = LineOrZero(line);
    return end <= offset;
  });
  return found;
}

std::vector<int> LinesOfUnits(int minor, absl::string_view table, int first_line, size_t units) {
  std::vector<int> lines;
  VisitLines(minor, table, first_line, [&](int64_t end, int64_t line) {
    lines.resize(std::min<size_t>(end / 2, units), LineOrZero(line));
    return lines.size() < units;
  });
  lines.resize(units);
  return lines;
}

std::vector<HandlerRange> HandlersIn(absl::string_view table) {
  std::vector<HandlerRange> handlers;
  while (!table.empty()) handlers.push_back(TakeHandler(table));
  return handlers;
}

int HandlerDepthAt(absl::string_view table, int offset) {
  while (!table.empty()) {
    const HandlerRange handler = TakeHandler(table);
    if (offset >= handler.start && offset < handler.end) return handler.depth;
  }
  return 0;
}

}  // namespace torchbpf::python
