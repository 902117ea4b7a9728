#include "dumps/dump_file.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/paths.h"
#include "base/rank_text.h"
#include "base/text.h"
#include "dumps/pickle.h"
#include "rules/calls.h"
#include "rules/user_code.h"
#include "runtimes/c10d/dtypes.h"
#include "runtimes/nccl/members.h"
#include "snapshot/json_tree.h"
#include "snapshot/pool.h"

namespace torchbpf {
namespace {

using Value = rapidjson::Value;

constexpr int kMaxWorldSize = 1 << 20;
constexpr size_t kMaxGroups = 4096;
constexpr size_t kMaxRanksInGroups = 1 << 24;
constexpr size_t kMaxEntries = 1 << 15;
constexpr size_t kMaxFrames = 256;
constexpr size_t kMaxTextSize = 1024;

// Whatever is missing or of another type reads as null, empty or 0.
const Value& FieldOf(const Value& object, const char* name) {
  static const Value kNull;
  return object.IsObject() && object.HasMember(name) ? object[name] : kNull;
}

std::span<const Value> ListOf(const Value& value) {
  return value.IsArray() ? std::span(value.Begin(), value.Size()) : std::span<const Value>();
}

absl::string_view StringOf(const Value& value) {
  return value.IsString() ? absl::string_view(value.GetString(), value.GetStringLength()) : "";
}

std::string TextOf(const Value& value) { return std::string(StringOf(value).substr(0, kMaxTextSize)); }

// The JSON has some numbers as strings, and a program that rewrites it may turn 3 into 3.0.
int64_t NumberOf(const Value& value, int bits = 48) {
  int64_t number = value.IsInt64() ? value.GetInt64() : 0;
  if (value.IsDouble() && std::abs(value.GetDouble()) < 0x1p62) number = static_cast<int64_t>(value.GetDouble());
  if (value.IsString() && !absl::SimpleAtoi(StringOf(value), &number)) number = 0;
  return number >= 0 && number >> bits == 0 ? number : 0;
}

// Of "[0, 1, 2]". Every rank of a job has the same long ones.
SharedList<int> RanksIn(absl::string_view text) {
  return SharedList<int>(Pool<std::vector<int>>::ByKey(std::string(text), [&] {
    std::vector<int> ranks;
    for (const absl::string_view word : absl::StrSplit(text, absl::ByAnyChar("[], "), absl::SkipEmpty())) {
      int rank = 0;
      if (!absl::SimpleAtoi(word, &rank) || rank < 0 || rank >= kMaxWorldSize || ranks.size() == kMaxWorldSize) {
        return std::vector<int>();
      }
      ranks.push_back(rank);
    }
    return ranks;
  }));
}

Recorded ReadEntry(const Value& entry, uint64_t id) {
  const std::span<const Value> group = ListOf(FieldOf(entry, "process_group"));
  const std::span<const Value> shapes = ListOf(FieldOf(entry, "input_sizes"));
  const std::span<const Value> dtypes = ListOf(FieldOf(entry, "input_dtypes"));
  std::optional<RecordedTensor> input;
  if (shapes.size() == 1 && dtypes.size() == 1) {
    input = {DtypeName(TextOf(dtypes[0]))};
    for (const Value& size : ListOf(shapes[0])) input->sizes.push_back(NumberOf(size));
  }
  const int64_t sequence = FieldOf(entry, "is_p2p").IsTrue() ? 0 : NumberOf(FieldOf(entry, "collective_seq_id"));
  Recorded recorded = RecordedCall(TextOf(FieldOf(entry, "profiling_name")), sequence, input);
  recorded.id = id;
  recorded.group = group.empty() ? "" : TextOf(group[0]);
  recorded.transfer = NumberOf(FieldOf(entry, "p2p_seq_id"));
  recorded.finished = FieldOf(entry, "retired").IsTrue() || StringOf(FieldOf(entry, "state")) == "completed";
  recorded.created_ns = NumberOf(FieldOf(entry, "time_created_ns"), 62);
  recorded.timeout_ns = NumberOf(FieldOf(entry, "timeout_ms"), 40) * kMillisecond;
  return recorded;
}

std::vector<Frame> FramesOf(const Value& entry) {
  std::vector<Frame> frames;
  for (const Value& frame : ListOf(FieldOf(entry, "frames"))) {
    if (frames.size() == kMaxFrames) break;
    const std::string file = TextOf(FieldOf(frame, "filename"));
    // With TORCH_FR_CPP_STACK, there are native frames too, whose files are PyTorch's own.
    if (!absl::EndsWith(file, ".py") && !absl::StartsWith(file, "<")) continue;
    frames.push_back({.function = TextOf(FieldOf(frame, "name")),
                      .file = file,
                      .line = static_cast<int>(NumberOf(FieldOf(frame, "line"), 31)),
                      .python = true});
  }
  return frames;
}

Stack StackOf(const Value& entry, Classifier& classifier) {
  std::vector<Frame> frames = FramesOf(entry);
  classifier.MarkUserFrames(frames);
  return frames.empty() ? nullptr : std::make_shared<const std::vector<Frame>>(std::move(frames));
}

// The counts go by a number that each rank gives its groups as it makes them, and only entries have both that and the
// name. Names that are numbers grow in the same order.
void AddCounts(const Value& file, std::span<const Value> entries, RankDump& dump) {
  std::map<int64_t, int64_t> counts;
  if (const Value& status = FieldOf(file, "pg_status"); status.IsObject()) {
    for (const auto& [id, fields] : status.GetObject()) {
      counts[NumberOf(id)] = NumberOf(FieldOf(fields, "last_enqueued_collective"));
    }
  }
  std::map<int64_t, DumpedGroup*> by_number;
  for (auto& [name, group] : dump.groups) {
    if (int64_t number = 0; absl::SimpleAtoi(name, &number)) by_number[number] = &group;
  }
  if (by_number.size() == counts.size() && by_number.size() == dump.groups.size()) {
    for (auto count = counts.begin(); const auto& [number, group] : by_number) group->enqueued = count++->second;
  }
  for (const Value& entry : entries) {
    const std::span<const Value> names = ListOf(FieldOf(entry, "process_group"));
    const auto group = names.empty() ? dump.groups.end() : dump.groups.find(TextOf(names[0]));
    const auto count = counts.find(NumberOf(FieldOf(entry, "pg_id")));
    if (group != dump.groups.end() && count != counts.end()) group->second.enqueued = count->second;
  }
}

void AddCallSites(std::span<const Value> entries, Classifier& classifier, LocalMember& member) {
  ForEachOrigin(member, [&](const Origin& origin, Operation& operation) {
    std::vector<Frame> frames = FramesOf(entries[origin.id]);
    classifier.MarkUserFrames(frames);
    NoteCall(ProgramCallIn(frames), operation);
  });
}

void AddEntries(std::span<const Value> fields, RankDump& dump) {
  std::vector<Recorded> entries;
  for (const Value& entry : fields) entries.push_back(ReadEntry(entry, entries.size()));
  SettleBatches(entries);
  for (const Recorded& entry : entries) {
    if (dump.groups.size() == kMaxGroups && !dump.groups.contains(entry.group)) continue;
    DumpedGroup& group = dump.groups[entry.group];
    group.backend = entry.backend;
    if (entry.finished && entry.operation.sequence > 0) group.last_finished_ns = entry.created_ns;
    dump.last_issued_ns = std::max(dump.last_issued_ns, entry.created_ns);
    dump.timeout_ns = std::max(dump.timeout_ns, entry.timeout_ns);
  }
  std::vector<nccl::Ordered> queue;
  Classifier classifier;
  for (auto& [name, group] : dump.groups) {
    if (group.backend.empty()) continue;
    LocalGroup local{.name = name, .size = std::max(static_cast<int>(group.ranks.size()), 1)};
    nccl::FromRecorder(entries, /*wall_time=*/0, /*trusted=*/true, local, queue);
    AddCallSites(fields, classifier, local.member);
    group.member = {.issued = local.member.issued, .pending = local.member.pending, .recent = local.member.recent};
  }
  std::ranges::sort(queue, {}, &nccl::Ordered::order);
  for (const nccl::Ordered& one : queue) {
    dump.unfinished.push_back({entries[one.local.id].group, one.local.queued.operation});
  }
  if (!fields.empty()) dump.stack = StackOf(queue.empty() ? fields.back() : fields[queue[0].local.id], classifier);
}

}  // namespace

std::optional<int> RankInName(absl::string_view path) {
  absl::string_view name = Basename(path);
  // Such as ".json" and ".pkl.bz2".
  for (size_t dot = name.rfind('.'); dot < name.size() - 1 && absl::ascii_isalpha(name[dot + 1]);
       dot = name.rfind('.')) {
    name = name.substr(0, dot);
  }
  int rank = 0;
  const bool valid =
      absl::SimpleAtoi(name.substr(name.find_last_not_of("0123456789") + 1), &rank) && rank < kMaxWorldSize;
  return valid ? std::optional(rank) : std::nullopt;
}

absl::StatusOr<RankDump> ParseDump(const std::string& path, absl::string_view bytes) {
  rapidjson::Document file;
  const bool pickled = IsPickle(bytes);
  const absl::Status parsed = pickled ? ParsePickle(bytes, file) : ParseJsonTree(bytes, file).status();
  if (!parsed.ok() && pickled) return parsed;
  if (!parsed.ok() || !FieldOf(file, "version").IsString() || !FieldOf(file, "pg_config").IsObject()) {
    return absl::NotFoundError("it is no dump of the Flight Recorder");
  }
  const std::optional<int> rank = RankInName(path);
  if (!rank) {
    return absl::InvalidArgumentError(
        "a dump of the Flight Recorder does not say whose it is. Give it a name that ends with its rank, such as "
        "trace_3");
  }
  const auto& version = FieldOf(file, file.HasMember("nccl_version") ? "nccl_version" : "comm_lib_version");
  RankDump dump{.path = path, .rank = *rank, .nccl_version = TextOf(version)};
  size_t listed = 0;
  for (const auto& [name, config] : FieldOf(file, "pg_config").GetObject()) {
    const SharedList<int> ranks = dump.groups[TextOf(name)].ranks = RanksIn(StringOf(FieldOf(config, "ranks")));
    if (dump.groups.size() > kMaxGroups || (listed += ranks.size()) > kMaxRanksInGroups) {
      return absl::ResourceExhaustedError("it has more groups than any job has");
    }
  }
  auto entries = ListOf(FieldOf(file, "entries"));
  entries = entries.last(std::min(entries.size(), kMaxEntries));
  AddEntries(entries, dump);
  AddCounts(file, entries, dump);
  for (const auto& [name, group] : dump.groups) {
    if (!group.backend.empty() && !group.ranks.empty() && std::ranges::count(group.ranks, *rank) == 0) {
      return absl::InvalidArgumentError(absl::StrCat("its name says rank ", *rank, ", but it has recorded group ", name,
                                                     ", which that rank is not in. Name it by its global rank"));
    }
  }
  return dump;
}

}  // namespace torchbpf
