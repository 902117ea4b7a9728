#include <array>
#include <map>

#include "base/json_writer.h"
#include "snapshot/fields.h"
#include "snapshot/snapshot_file.h"
#include "torchbpf/names.h"

namespace torchbpf {
namespace {

constexpr ptrdiff_t kShortestRun = 5;

template <typename T>
bool GoesWithoutSaying(const T& value, const T& usual) {
  if constexpr (std::is_same_v<T, bool>) {
    return value == usual;
  } else if constexpr (Optional<T> || std::is_same_v<T, Stack>) {
    return !value;
  } else if constexpr (requires { value.empty(); }) {
    return value.empty();
  } else {
    return false;
  }
}

// Frames, stacks, values and decisions are stored once each, and referred to by number.
class Writer {
 public:
  std::string WriteFile(const Snapshot& snapshot) && {
    json_.StartObject();
    // First, because the gather of version 0.1.0 finds a host's snapshot by that.
    WriteField("format", absl::string_view(kSnapshotFormat));
    WriteField("version", kSnapshotVersion);
    WriteFields(snapshot);
    WriteField("frames", InOrder(frames_));
    WriteField("stacks", InOrder(stacks_));
    if (!values_.empty()) WriteField("values", InOrder(values_));
    if (!decisions_.empty()) WriteField("decisions", InOrder(decisions_));
    json_.EndObject();
    return std::move(json_).Finish();
  }

 private:
  template <typename T>
  void Write(const T& value) {
    if constexpr (std::is_arithmetic_v<T> || std::is_convertible_v<T, absl::string_view>) {
      json_.Scalar(value);
    } else if constexpr (std::is_enum_v<T>) {
      json_.String(NameOf(value));
    } else if constexpr (kIsOpenEnum<T> || std::is_same_v<T, StoreId>) {
      json_.String(value.name());
    } else if constexpr (std::is_same_v<T, Stack>) {
      Write(Intern(*value));
    } else if constexpr (std::is_same_v<T, Interned<Value>>) {
      Write(values_.try_emplace(*value, values_.size()).first->second);
    } else if constexpr (std::is_same_v<T, Interned<Decision>>) {
      Write(decisions_.try_emplace(*value, decisions_.size()).first->second);
    } else if constexpr (std::is_same_v<T, SharedList<int>>) {
      WriteRanks(value);
    } else if constexpr (Optional<T> || std::is_pointer_v<T>) {
      Write(*value);
    } else if constexpr (std::ranges::range<T>) {
      json_.StartList();
      for (const auto& element : value) Write(element);
      json_.EndList();
    } else {
      json_.StartObject();
      WriteFields(value);
      json_.EndObject();
    }
  }

  template <typename T>
  void WriteField(const char* name, const T& value) {
    json_.String(name);
    Write(value);
  }

  template <typename T>
  void WriteFields(const T& value) {
    ForEachField<T>([&](const char* name, auto member) {
      static const T kDefault{};
      if (!GoesWithoutSaying(value.*member, kDefault.*member)) WriteField(name, value.*member);
    });
  }

  // Evenly spaced ranks become [first, count, step], or each host's file would grow with the whole job.
  void WriteRanks(const SharedList<int>& ranks) {
    json_.StartList();
    for (const int* first = ranks.begin(); first != ranks.end();) {
      const int* end = first + 1;
      while (end != ranks.end() && first[1] > first[0] && end[0] - end[-1] == first[1] - first[0]) ++end;
      if (end - first < kShortestRun) {
        Write(*first++);
      } else {
        Write(std::array<ptrdiff_t, 3>{*first, end - first, first[1] - first[0]});
        first = end;
      }
    }
    json_.EndList();
  }

  size_t Intern(const std::vector<Frame>& stack) {
    std::vector<size_t> numbers;
    numbers.reserve(stack.size());
    for (const Frame& frame : stack) numbers.push_back(frames_.try_emplace(frame, frames_.size()).first->second);
    return stacks_.try_emplace(std::move(numbers), stacks_.size()).first->second;
  }

  template <typename T>
  static std::vector<const T*> InOrder(const std::map<T, size_t>& numbered) {
    std::vector<const T*> table(numbered.size());
    for (const auto& [value, number] : numbered) table[number] = &value;
    return table;
  }

  JsonWriter json_;
  std::map<Frame, size_t> frames_;
  std::map<std::vector<size_t>, size_t> stacks_;
  std::map<Value, size_t> values_;
  std::map<Decision, size_t> decisions_;
};

}  // namespace

std::string SerializeSnapshot(const Snapshot& snapshot) { return Writer().WriteFile(snapshot); }

}  // namespace torchbpf
