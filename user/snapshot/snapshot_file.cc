#include "snapshot/snapshot_file.h"

#include <algorithm>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <stdexcept>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "snapshot/fields.h"
#include "torchbpf/names.h"

namespace torchbpf {
namespace {

using Json = nlohmann::json;

constexpr const char* kFormat = "torchbpf-snapshot";
constexpr int kVersion = 1;
constexpr int kMaxNesting = 16;
constexpr size_t kMaxStackFrames = 4'000'000;  // A short file could otherwise name one large frame without end.
constexpr size_t kMaxStackBytes = 1 << 30;
constexpr absl::string_view kRemedy = "Copy it again, or make a new one with: sudo torchbpf dump --pid N -o FILE";

template <typename T>
concept Optional = std::is_same_v<T, std::optional<typename T::value_type>>;
template <typename T>
concept Vector = std::is_same_v<T, std::vector<typename T::value_type>>;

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
      return value ? Json(Intern(*value)) : Json();
    } else if constexpr (Optional<T>) {
      return value ? Write(*value) : Json();
    } else if constexpr (Vector<T>) {
      Json list = Json::array();
      for (const auto& element : value) list.push_back(Write(element));
      return list;
    } else {
      Json object = Json::object();
      ForEachField<T>([&](const char* name, auto member) {
        if (Json field = Write(value.*member); !field.is_null()) object[name] = std::move(field);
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

// Throws, as the JSON library does.
class Reader {
 public:
  explicit Reader(const Json& file) {
    std::vector<Frame> frames;
    std::vector<std::vector<uint64_t>> stacks;
    ReadField(file, "frames", frames);
    ReadField(file, "stacks", stacks);
    size_t count = 0;
    size_t bytes = 0;
    for (const std::vector<uint64_t>& numbers : stacks) {
      std::vector<Frame> stack;
      for (const uint64_t number : numbers) {
        Require(number < frames.size(), "a stack names a frame that is not there");
        const Frame& frame = stack.emplace_back(frames[number]);
        bytes += frame.function.size() + frame.file.size() + frame.module.size() + frame.source.size();
        Require(++count < kMaxStackFrames && bytes < kMaxStackBytes, "its stacks are too large");
      }
      stacks_.push_back(std::make_shared<const std::vector<Frame>>(std::move(stack)));
    }
  }

  static void Require(bool condition, absl::string_view problem) {
    if (!condition) throw std::runtime_error(std::string(problem));
  }

  template <typename T>
  void Read(const Json& json, T& value) {
    if constexpr (std::is_same_v<T, bool> || std::is_same_v<T, double> || std::is_same_v<T, std::string>) {
      json.get_to(value);
    } else if constexpr (std::is_integral_v<T>) {
      // Signed values stay far enough from the limit that sums and differences of them cannot overflow.
      constexpr uint64_t kLimit = std::is_same_v<T, Nanos> ? uint64_t{1} << 61 : std::numeric_limits<T>::max();
      Require(json.is_number_unsigned() && json.get<uint64_t>() <= kLimit, "not a whole number in range");
      json.get_to(value);
    } else if constexpr (std::is_enum_v<T>) {
      const auto names = NamesOf(value);
      const auto found = std::ranges::find_if(names, [&](const char* name) { return json == name; });
      Require(found != names.end(), "not one of the known values");
      value = static_cast<T>(found - names.begin());
    } else if constexpr (std::is_same_v<T, Stack>) {
      uint64_t number = 0;
      Read(json, number);
      Require(number < stacks_.size(), "there is no such stack");
      value = stacks_[number];
    } else if constexpr (Optional<T>) {
      Read(json, value.emplace());
    } else if constexpr (Vector<T>) {
      Require(json.is_array(), "not a list");
      for (const Json& element : json) Read(element, value.emplace_back());
    } else {
      Require(json.is_object(), "not an object");
      ForEachField<T>([&](const char* name, auto member) { ReadField(json, name, value.*member); });
    }
  }

 private:
  template <typename T>
  void ReadField(const Json& object, const char* name, T& value) {
    try {
      if (const auto field = object.find(name); field != object.end() && !field->is_null()) Read(*field, value);
    } catch (const Json::exception&) {
      throw std::runtime_error(absl::StrCat(name, ": of the wrong type"));
    } catch (const std::runtime_error& error) {
      throw std::runtime_error(absl::StrCat(name, ": ", error.what()));
    }
  }

  std::vector<Stack> stacks_;
};

void Validate(const Snapshot& snapshot) {
  Reader::Require(snapshot.looks.size() >= 2, "it has fewer than two looks");
  Reader::Require(snapshot.threshold_ns > 0, "it has no threshold");
  Reader::Require(std::ranges::is_sorted(snapshot.looks, {}, &Look::time_ns), "its looks are out of order");
  for (const Look& look : snapshot.looks) {
    Reader::Require(!look.threads.empty(), "a look has no threads");
    for (const Resource& resource : look.resources) {
      Reader::Require(!resource.in_group || resource.in_group->group < std::ssize(look.groups),
                      "a wait names a group that is not there");
    }
    for (const Device& device : look.devices) {
      for (const Queued& queued : device.queue) {
        Reader::Require(queued.group < std::ssize(look.groups), "a GPU's queue names a group that is not there");
      }
    }
    std::set<int> tids;
    for (const Thread& thread : look.threads) {
      Reader::Require(thread.tid > 0 && tids.insert(thread.tid).second, "a thread's id is missing, or comes twice");
      Reader::Require(!thread.wait || thread.wait->resource < std::ssize(look.resources),
                      "a thread waits for a resource that is not there");
    }
  }
}

// Checked before parsing, as building and freeing a deep tree takes stack.
bool NestsTooDeeply(absl::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size() && depth <= kMaxNesting; ++i) {
    if (in_string && text[i] == '\\') {
      ++i;
    } else if (text[i] == '"') {
      in_string = !in_string;
    } else if (!in_string) {
      depth += static_cast<int>(text[i] == '[' || text[i] == '{') - static_cast<int>(text[i] == ']' || text[i] == '}');
    }
  }
  return depth > kMaxNesting;
}

absl::Status Refusal(absl::string_view problem, absl::string_view remedy = kRemedy) {
  return absl::InvalidArgumentError(absl::StrCat(problem, ". ", remedy));
}

}  // namespace

std::string SerializeSnapshot(const Snapshot& snapshot) {
  Writer writer;
  Json file = writer.Write(snapshot);
  writer.MoveTablesTo(file);
  file["format"] = kFormat;
  file["version"] = kVersion;
  return file.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

absl::StatusOr<Snapshot> ParseSnapshot(absl::string_view text) {
  if (absl::StripAsciiWhitespace(text).empty()) return Refusal("it is empty");
  if (absl::StartsWith(text, "\x1f\x8b") || absl::StartsWith(text, "\x28\xb5\x2f\xfd")) {
    return Refusal("it is compressed", "Unpack it into: torchbpf analyze -");
  }
  if (absl::StartsWith(text, "\xff\xfe") || absl::StartsWith(text, "\xfe\xff")) {
    return Refusal("it was saved as UTF-16", "Convert it with: iconv -f UTF-16 -t UTF-8");
  }
  if (NestsTooDeeply(text)) return Refusal("it is not a torchbpf snapshot: it nests too deeply");
  try {
    const Json file = Json::parse(text.begin(), text.end());
    if (file.contains("findings")) {
      return Refusal("it is a report, not a snapshot", "Make a snapshot with: sudo torchbpf dump --pid N -o FILE");
    }
    if (!file.contains("format") || file["format"] != kFormat) return Refusal("it is not a torchbpf snapshot");
    Reader::Require(file.contains("version") && file["version"].is_number_unsigned() && file["version"] != 0,
                    "it has no version");
    if (file["version"] > kVersion) {
      return Refusal(
          absl::StrCat("it has format version ", file["version"].dump(), ", and this torchbpf reads up to ", kVersion),
          "Upgrade torchbpf.");
    }
    Snapshot snapshot;
    Reader(file).Read(file, snapshot);
    Validate(snapshot);
    return snapshot;
  } catch (const Json::parse_error& error) {
    return Refusal(error.byte > text.size()
                       ? "it is cut short"
                       : absl::StrCat("it is damaged, or no snapshot: the JSON breaks at byte ", error.byte));
  } catch (const std::exception& error) {
    return Refusal(absl::StrCat("it is damaged (", error.what(), ")"));
  }
}

}  // namespace torchbpf
