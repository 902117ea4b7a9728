// Turns a Target's answers into bytes and back. A struct is the list of its fields, each with its length, so a field
// that is added at the end reads as its default from an older recording. Damaged bytes decode to some value.
#pragma once

#include <algorithm>
#include <cstring>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <vector>

#include "target/target.h"

namespace torchbpf::replay {

inline auto FieldsOf(HostFacts& v) { return std::tie(v.name, v.own_pid, v.own_pid_namespace); }
inline auto FieldsOf(StackCopy& v) { return std::tie(v.registers, v.address, v.bytes); }
inline auto FieldsOf(ProbeRecord& v) { return std::tie(v.probe, v.pid, v.tid, v.bytes); }
inline auto FieldsOf(Events& v) { return std::tie(v.exits, v.records, v.incomplete_probes); }
inline auto FieldsOf(SyscallTracing& v) { return std::tie(v.on, v.since, v.until, v.wakeups_since, v.followed); }
inline auto FieldsOf(TimedOutRead& v) { return std::tie(v.tid, v.what, v.essential); }
inline auto FieldsOf(HostEvent& v) { return std::tie(v.kind, v.text, v.host); }
inline auto FieldsOf(Mount& v) { return std::tie(v.id, v.device, v.point, v.type); }
inline auto FieldsOf(SourcePlace& v) { return std::tie(v.function, v.file, v.line); }
inline auto FieldsOf(DwarfOperation& v) { return std::tie(v.atom, v.number, v.number2); }
inline auto FieldsOf(FrameRules& v) { return std::tie(v.frame_address, v.saved, v.signal_frame); }
inline auto FieldsOf(Symbol& v) { return std::tie(v.name, v.address, v.size); }
inline auto FieldsOf(Mapping& v) {
  return std::tie(v.start, v.end, v.offset, v.device, v.inode, v.writable, v.executable, v.shared, v.deleted, v.path);
}
inline auto FieldsOf(ThreadFacts& v) {
  return std::tie(v.pid, v.tid, v.parent_pid, v.local_pid, v.local_tid, v.pid_namespace, v.name, v.state, v.ended,
                  v.exit_code, v.forked, v.start_ns, v.process_start_ns, v.exec_count, v.code_pages, v.switches,
                  v.sleeps, v.cpu_ns, v.io_bytes, v.asleep_ns, v.syscall, v.registers, v.tls_base, v.exit_futex,
                  v.history, v.futex, v.uid);
}
template <typename First, typename Second>
auto FieldsOf(std::pair<First, Second>& v) {
  return std::tie(v.first, v.second);
}

template <typename T>
concept Struct = requires(T& value) {
  FieldsOf(value);
};
template <typename T>
concept Text = std::is_convertible_v<T, absl::string_view>;
template <typename T>
concept Optional = requires(T& value) {
  value.has_value();
};
template <typename T>
concept Map = requires {
  typename T::mapped_type;
};

inline void AppendPart(absl::string_view part, std::string& bytes) {
  const auto size = static_cast<uint32_t>(part.size());
  bytes.append(reinterpret_cast<const char*>(&size), sizeof size).append(part.data(), size);
}

inline absl::string_view TakePart(absl::string_view& bytes) {
  uint32_t size = 0;
  if (bytes.size() >= sizeof size) std::memcpy(&size, bytes.data(), sizeof size);
  bytes.remove_prefix(std::min(bytes.size(), sizeof size));
  const absl::string_view part = bytes.substr(0, size);
  bytes.remove_prefix(part.size());
  return part;
}

template <typename T>
std::string Encode(T value) {
  std::string bytes;
  if constexpr (Text<T>) {
    bytes = std::string(value);
  } else if constexpr (Struct<T>) {
    std::apply([&](auto&... field) { (AppendPart(Encode(field), bytes), ...); }, FieldsOf(value));
  } else if constexpr (Optional<T>) {
    if (value) AppendPart(Encode(*value), bytes);
  } else if constexpr (std::is_trivially_copyable_v<T>) {
    bytes = std::string(reinterpret_cast<const char*>(&value), sizeof value);
  } else {
    for (const auto& element : value) AppendPart(Encode(element), bytes);
  }
  return bytes;
}

// A string_view in the result points into `bytes`.
template <typename T>
T Decode(absl::string_view bytes) {
  T value{};
  if constexpr (Text<T>) {
    value = T(bytes);
  } else if constexpr (Struct<T>) {
    const auto take = [&]<typename Field>(Field& field) {
      if (!bytes.empty()) field = Decode<Field>(TakePart(bytes));
    };
    std::apply([&](auto&... field) { (take(field), ...); }, FieldsOf(value));
  } else if constexpr (Optional<T>) {
    if (!bytes.empty()) value = Decode<typename T::value_type>(TakePart(bytes));
  } else if constexpr (std::is_same_v<T, bool>) {
    value = !bytes.empty() && bytes[0] != 0;
  } else if constexpr (std::is_trivially_copyable_v<T>) {
    std::copy_n(bytes.begin(), std::min(bytes.size(), sizeof value), reinterpret_cast<char*>(&value));
  } else if constexpr (Map<T>) {
    using Entry = std::pair<typename T::key_type, typename T::mapped_type>;
    while (!bytes.empty()) value.insert(Decode<Entry>(TakePart(bytes)));
  } else {
    while (!bytes.empty()) value.push_back(Decode<typename T::value_type>(TakePart(bytes)));
  }
  return value;
}

}  // namespace torchbpf::replay
