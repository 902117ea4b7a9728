#include <map>
#include <nlohmann/json.hpp>

#include "snapshot/fields.h"
#include "snapshot/snapshot_file.h"
#include "torchbpf/names.h"

namespace torchbpf {
namespace {

using Json = nlohmann::json;

constexpr ptrdiff_t kShortestRun = 5;

// Evenly spaced ranks become [first, count, step], or each host's file would grow with the whole job.
Json WriteRanks(const SharedList<int>& ranks) {
  Json list = Json::array();
  for (const int* first = ranks.begin(); first != ranks.end();) {
    const int* end = first + 1;
    while (end != ranks.end() && first[1] > first[0] && end[0] - end[-1] == first[1] - first[0]) ++end;
    if (end - first < kShortestRun) end = first + 1;
    list.push_back(end == first + 1 ? Json(*first) : Json{*first, end - first, first[1] - first[0]});
    first = end;
  }
  return list;
}

template <typename T>
bool GoesWithoutSaying(const T& value, const T& usual) {
  if constexpr (std::is_same_v<T, bool>) {
    return value == usual;
  } else if constexpr (Optional<T> || std::is_same_v<T, Stack>) {
    return !value;
  } else if constexpr (std::ranges::range<T>) {
    return value.empty();
  } else {
    return false;
  }
}

// Frames and stacks are stored once each, and referred to by number.
class Writer {
 public:
  template <typename T>
  Json Write(const T& value) {
    if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string>) {
      return value;
    } else if constexpr (std::is_enum_v<T>) {
      return NameOf(value);
    } else if constexpr (std::is_same_v<T, Stack>) {
      return Intern(*value);
    } else if constexpr (std::is_same_v<T, SharedList<int>>) {
      return WriteRanks(value);
    } else if constexpr (Optional<T>) {
      return Write(*value);
    } else if constexpr (Vector<T> || std::is_same_v<T, SharedList<Operation>>) {
      Json list = Json::array();
      for (const auto& element : value) list.push_back(Write(element));
      return list;
    } else {
      Json object = Json::object();
      ForEachField<T>([&](const char* name, auto member) {
        static const T kDefault{};
        if (!GoesWithoutSaying(value.*member, kDefault.*member)) object[name] = Write(value.*member);
      });
      return object;
    }
  }

  void MoveTablesTo(Json& file) {
    file["frames"] = std::move(frame_table_);
    file["stacks"] = std::move(stack_table_);
  }

 private:
  size_t Intern(const std::vector<Frame>& stack) {
    std::vector<size_t> numbers;
    for (const Frame& frame : stack) {
      const auto [slot, is_new] = frames_.try_emplace(frame, frames_.size());
      if (is_new) frame_table_.push_back(Write(frame));
      numbers.push_back(slot->second);
    }
    const auto [slot, is_new] = stacks_.try_emplace(numbers, stacks_.size());
    if (is_new) stack_table_.push_back(numbers);
    return slot->second;
  }

  std::map<Frame, size_t> frames_;
  std::map<std::vector<size_t>, size_t> stacks_;
  Json frame_table_ = Json::array();
  Json stack_table_ = Json::array();
};

}  // namespace

std::string SerializeSnapshot(const Snapshot& snapshot) {
  Writer writer;
  Json file = writer.Write(snapshot);
  writer.MoveTablesTo(file);
  file["format"] = kSnapshotFormat;
  file["version"] = kSnapshotVersion;
  return file.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace torchbpf
