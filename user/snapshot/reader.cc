#include <rapidjson/document.h>

#include <algorithm>
#include <array>
#include <limits>
#include <stdexcept>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "snapshot/fields.h"
#include "snapshot/json_tree.h"
#include "snapshot/pool.h"
#include "snapshot/snapshot_file.h"
#include "snapshot/upgrade.h"
#include "torchbpf/names.h"

namespace torchbpf {
namespace {

using Json = rapidjson::Value;

constexpr int kMaxRanks = 1 << 20;
constexpr size_t kHistoriesCompared = 128;
constexpr absl::string_view kRemedy = "Copy it again, or make a new one with: sudo torchbpf dump --pid N -o FILE";

void Require(bool condition, absl::string_view problem) {
  if (!condition) throw std::runtime_error(std::string(problem));
}

const Json* FieldOf(const Json& object, const char* name) {
  if (!object.IsObject()) return nullptr;
  const auto field = object.FindMember(name);
  return field != object.MemberEnd() && !field->value.IsNull() ? &field->value : nullptr;
}

std::string KeyOf(const Frame& frame) {
  std::string key = absl::StrCat(frame.line, " ", frame.offset, " ", frame.python, frame.user, frame.source_changed);
  for (const std::string* text : {&frame.function, &frame.file, &frame.module, &frame.source, &frame.scope}) {
    absl::StrAppend(&key, " ", text->size(), ":", *text);
  }
  return key + ";";
}

std::string KeyOf(const Value& value) {
  return absl::StrCat(value.frame, " ", NameOf(value.use), " ", value.aspect.name(), " ", value.path.size(), ":",
                      value.path, value.text);
}

std::string KeyOf(const Decision& decision) {
  std::string key = absl::StrCat(decision.line, " ", NameOf(decision.kind), decision.each_way_has_one,
                                 absl::StrJoin(decision.collectives, ","));
  for (const Arm& arm : decision.arms) absl::StrAppend(&key, ";", arm.line, " ", arm.leaves, arm.ran);
  for (const std::string* text : {&decision.file, &decision.function, &decision.source}) {
    absl::StrAppend(&key, " ", text->size(), ":", *text);
  }
  for (const std::string& path : decision.uses) absl::StrAppend(&key, " ", path.size(), ":", path);
  return key;
}

// Throws std::runtime_error.
class Reader {
 public:
  Reader(const Json& file, size_t spent) : spent_(spent) {
    static Pool<std::vector<Frame>> pool;
    std::vector<Frame> frames;
    std::vector<std::vector<uint64_t>> stacks;
    ReadField(file, "frames", frames);
    ReadField(file, "stacks", stacks);
    std::vector<std::string> keys(frames.size());
    std::ranges::transform(frames, keys.begin(), [this](const Frame& frame) {
      std::string key = KeyOf(frame);
      Spend(sizeof(std::string) + key.size());
      return key;
    });
    for (const std::vector<uint64_t>& numbers : stacks) {
      std::string key;
      for (const uint64_t number : numbers) {
        Require(number < frames.size(), "a stack names a frame that is not there");
        Spend(sizeof(Frame) + 3 * keys[number].size());
        key += keys[number];
      }
      stacks_.push_back(pool.Get(key, [&] {
        std::vector<Frame> stack(numbers.size());
        std::ranges::transform(numbers, stack.begin(), [&](uint64_t number) { return frames[number]; });
        return stack;
      }));
    }
    ReadTable(file, "values", values_);
    ReadTable(file, "decisions", decisions_);
  }

  template <typename T>
  void Read(const Json& json, T& value) {
    if (json.IsString()) Spend(json.GetStringLength());
    if constexpr (std::is_same_v<T, bool>) {
      Require(json.IsBool(), "not true or false");
      value = json.GetBool();
    } else if constexpr (std::is_same_v<T, double>) {
      Require(json.IsNumber(), "not a number");
      value = json.GetDouble();
    } else if constexpr (std::is_same_v<T, std::string>) {
      Require(json.IsString(), "not a string");
      value.assign(json.GetString(), json.GetStringLength());
    } else if constexpr (kIsOpenEnum<T>) {
      Require(json.IsString(), "not a string");
      value = T::FromName({json.GetString(), json.GetStringLength()});
    } else if constexpr (std::is_same_v<T, StoreId>) {
      Require(json.IsString(), "not a string");
      value = ParseStoreName({json.GetString(), json.GetStringLength()});
    } else if constexpr (std::is_integral_v<T>) {
      // Signed values stay far enough from the limit that sums and differences of them cannot overflow.
      constexpr uint64_t kLimit = std::is_same_v<T, Nanos> ? uint64_t{1} << 61 : std::numeric_limits<T>::max();
      Require(json.IsUint64() && json.GetUint64() <= kLimit, "not a whole number in range");
      value = static_cast<T>(json.GetUint64());
    } else if constexpr (std::is_enum_v<T>) {
      const auto names = NamesOf(value);
      const auto found = std::ranges::find_if(names, [&](const char* name) { return json == name; });
      Require(found != names.end(), "not one of the known values");
      value = static_cast<T>(found - names.begin());
    } else if constexpr (std::is_same_v<T, Stack>) {
      Require(json.IsUint64() && json.GetUint64() < stacks_.size(), "there is no such stack");
      value = stacks_[json.GetUint64()];
    } else if constexpr (std::is_same_v<T, SharedList<Interned<Value>>>) {
      value = ReadNumbersInto(values_, json);
    } else if constexpr (std::is_same_v<T, SharedList<Interned<Decision>>>) {
      value = ReadNumbersInto(decisions_, json);
    } else if constexpr (std::is_same_v<T, SharedList<int>>) {
      value = ReadRanks(json);
    } else if constexpr (std::is_same_v<T, SharedList<Operation>>) {
      value = ReadHistory(json);
    } else if constexpr (Optional<T>) {
      Read(json, value.emplace());
    } else if constexpr (Vector<T>) {
      Require(json.IsArray(), "not a list");
      Spend(json.Size() * sizeof(typename T::value_type));
      value.reserve(json.Size());
      for (const Json& element : json.GetArray()) Read(element, value.emplace_back());
    } else {
      Require(json.IsObject(), "not an object");
      ForEachField<T>([&](const char* name, auto member) { ReadField(json, name, value.*member); });
      if constexpr (requires { value.advice; }) ReadAdviceInWords(json, value.advice);
    }
  }

 private:
  void Spend(size_t bytes) { Require((spent_ += bytes) <= kMaxSnapshotMemory, kTooMuchMemory); }

  template <typename T>
  void ReadField(const Json& object, const char* name, T& value) {
    try {
      if (const Json* field = FieldOf(object, name)) Read(*field, value);
    } catch (const std::runtime_error& error) {
      throw std::runtime_error(absl::StrCat(name, ": ", error.what()));
    }
  }

  template <typename T>
  void ReadTable(const Json& file, const char* name, std::vector<Interned<T>>& table) {
    static Pool<T> pool;
    std::vector<T> elements;
    ReadField(file, name, elements);
    for (T& element : elements) table.push_back(pool.Get(KeyOf(element), [&] { return std::move(element); }));
  }

  template <typename T>
  std::vector<Interned<T>> ReadNumbersInto(const std::vector<Interned<T>>& table, const Json& json) {
    std::vector<uint64_t> numbers;
    Read(json, numbers);
    Spend(numbers.size() * sizeof(Interned<T>));
    std::vector<Interned<T>> elements;
    elements.reserve(numbers.size());
    for (const uint64_t number : numbers) {
      Require(number < table.size(), "it names one that is not there");
      elements.push_back(table[number]);
    }
    return elements;
  }

  // Version 0.1.0 saved the words.
  void ReadAdviceInWords(const Json& object, Advice& advice) {
    std::string words;
    ReadField(object, "advice", words);
    if (!words.empty()) advice = {"text", {words}};
  }

  // The ranks of a host mostly have the same, and have it in both inspections.
  SharedList<Operation> ReadHistory(const Json& json) {
    std::vector<Operation> history;
    Read(json, history);
    for (const SharedList<Operation>& known : histories_) {
      if (std::ranges::equal(known, history)) return known;
    }
    if (histories_.size() == kHistoriesCompared) histories_.clear();
    return histories_.emplace_back(std::move(history));
  }

  // Each element is a rank, or [first, count, step].
  SharedList<int> ReadRanks(const Json& json) {
    static Pool<std::vector<int>> pool;
    Require(json.IsArray(), "not a list");
    std::vector<std::array<int, 3>> runs;
    std::string key;
    size_t size = 0;
    for (const Json& element : json.GetArray()) {
      auto& [first, count, step] = runs.emplace_back(std::array{0, 1, 1});
      const bool is_run = element.IsArray() && element.Size() == runs.back().size();
      for (unsigned i = 0; i < (is_run ? element.Size() : 1); ++i) Read(is_run ? element[i] : element, runs.back()[i]);
      Require(count > 0 && step > 0 && first + int64_t{count - 1} * step < kMaxRanks && (size += count) <= kMaxRanks,
              "a rank is out of range");
      absl::StrAppend(&key, first, " ", count, " ", step, ";");
    }
    Spend(size * sizeof(int));
    return SharedList<int>(pool.Get(key, [&] {
      std::vector<int> ranks;
      for (const auto& [first, count, step] : runs) {
        for (int i = 0; i < count; ++i) ranks.push_back(first + i * step);
      }
      return ranks;
    }));
  }

  std::vector<Stack> stacks_;
  std::vector<Interned<Value>> values_;
  std::vector<Interned<Decision>> decisions_;
  std::vector<SharedList<Operation>> histories_;
  size_t spent_;
};

void Validate(const Timeline& timeline) {
  constexpr Nanos kLongest = Nanos{1} << 55;
  Require(timeline.order.size() == timeline.durations_ns.size(), "a timeline lacks durations");
  Nanos total = 0;
  for (size_t i = 0; i < timeline.order.size(); ++i) {
    Require(timeline.order[i] < std::ssize(timeline.occupations), "a timeline names something that is not there");
    Require(timeline.durations_ns[i] > 0 && (total += timeline.durations_ns[i]) < kLongest,
            "a timeline's duration is out of range");
  }
  Require(std::ranges::is_sorted(timeline.nccl_calls_ns), "a timeline is out of order");
}

void Validate(const Snapshot& snapshot) {
  Require(snapshot.inspections.size() >= 2, "it has fewer than two inspections");
  Require(snapshot.threshold_ns > 0, "it has no threshold");
  Require(std::ranges::is_sorted(snapshot.inspections, {}, &Inspection::time_ns), "its inspections are out of order");
  for (const Inspection& inspection : snapshot.inspections) {
    Require(!inspection.threads.empty(), "an inspection has no threads");
    for (const Resource& resource : inspection.resources) {
      Require(!resource.in_group || resource.in_group->group < std::ssize(inspection.groups),
              "a wait names a group that is not there");
    }
    for (const Device& device : inspection.devices) {
      for (const Queued& queued : device.queue) {
        Require(queued.group < std::ssize(inspection.groups), "a GPU's queue names a group that is not there");
      }
    }
    for (const Rank& rank : inspection.ranks) Require(rank.rank < kMaxRanks, "a rank is out of range");
    for (const Timeline& timeline : inspection.timelines) Validate(timeline);
    absl::flat_hash_set<int> tids;
    for (const Thread& thread : inspection.threads) {
      Require(thread.tid > 0 && tids.insert(thread.tid).second, "a thread's id is missing, or comes twice");
      Require(!thread.wait || thread.wait->resource < std::ssize(inspection.resources),
              "a thread waits for a resource that is not there");
    }
  }
}

absl::Status Refusal(absl::string_view problem, absl::string_view remedy = kRemedy) {
  return absl::InvalidArgumentError(absl::StrCat(problem, ". ", remedy));
}

absl::StatusOr<Snapshot> Interpret(const Json& file, size_t spent) {
  if (FieldOf(file, "findings") != nullptr) {
    return Refusal("it is a report, not a snapshot", "Make a snapshot with: sudo torchbpf dump --pid N -o FILE");
  }
  const Json* format = FieldOf(file, "format");
  if (format == nullptr || *format != kSnapshotFormat) return Refusal("it is not a torchbpf snapshot");
  try {
    const Json* version = FieldOf(file, "version");
    Require(version != nullptr && version->IsUint64() && version->GetUint64() != 0, "it has no version");
    if (version->GetUint64() > kSnapshotVersion) {
      return Refusal(absl::StrCat("it has format version ", version->GetUint64(), ", and this torchbpf reads up to ",
                                  kSnapshotVersion),
                     "Upgrade torchbpf.");
    }
    Snapshot snapshot;
    Reader(file, spent).Read(file, snapshot);
    Validate(snapshot);
    Upgrade(snapshot);
    return snapshot;
  } catch (const std::runtime_error& error) {
    return Refusal(absl::StrCat("it is damaged (", error.what(), ")"));
  }
}

}  // namespace

absl::StatusOr<Snapshot> ParseSnapshot(absl::string_view bytes) {
  rapidjson::Document file;
  const absl::StatusOr<size_t> spent = ParseJsonTree(bytes, file);
  return spent.ok() ? Interpret(file, *spent) : Refusal(spent.status().message());
}

}  // namespace torchbpf
