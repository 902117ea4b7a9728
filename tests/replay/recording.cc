#include "recording.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "analysis/analysis.h"
#include "base/files.h"
#include "base/rank_text.h"
#include "capture/inspection_reader.h"
#include "codec.h"
#include "recorded_target.h"
#include "report/text.h"
#include "snapshot/unpack.h"
#include "torchbpf/names.h"

namespace torchbpf::replay {
namespace {

constexpr size_t kMaxSize = 64 << 20;

template <typename Operations>
void AppendOperations(absl::string_view label, const Operations& operations, std::string& text) {
  for (const Operation& operation : operations) {
    absl::StrAppend(&text, "    ", label, " ", OperationName(operation), OperationDetails(operation), "\n");
  }
}

void AppendGroup(const Group& group, std::string& text) {
  absl::StrAppend(&text, group.backend, " group ", group.name, " of ", group.job.name(), ": ",
                  FormatRanks({group.ranks.begin(), group.ranks.end()}), "\n");
  for (const Member& member : group.members) {
    absl::StrAppend(&text, "  rank ", member.rank, " has issued ", member.issued, "\n");
    AppendOperations("pending", member.pending, text);
    AppendOperations("recent", member.recent, text);
  }
}

void AppendDevice(const Device& device, std::string& text) {
  absl::StrAppend(&text, "pid ", device.pid, " on ", device.gpu, ": NCCL ", device.nccl_version, " by ", device.layout,
                  "\n");
  for (const Communicator& one : device.communicators) {
    absl::StrAppend(&text, "  communicator ", one.id, ": rank ", one.rank, " of ", one.size, ", device ", one.device);
    for (const Tally& tally : one.launches) absl::StrAppend(&text, ", ", tally.count, " ", tally.kind.name());
    text += "\n";
  }
}

void AppendPythonState(const Thread& thread, std::string& text) {
  const auto number = [](std::optional<int64_t> value) { return value ? absl::StrCat(*value) : "?"; };
  for (const Branch& branch : thread.branches.value_or(std::vector<Branch>())) {
    absl::StrAppend(&text, NameOf(branch.kind), " `", branch.source, "` uses ", absl::StrJoin(branch.uses, " "),
                    "; taken ", number(branch.taken), ", left ", number(branch.left), "\n");
  }
  for (const Interned<Decision>& decision : thread.decisions) {
    absl::StrAppend(&text, NameOf(decision->kind), " at line ", decision->line, " decides on [",
                    absl::StrJoin(decision->collectives, " "), "]");
    for (const Arm& arm : decision->arms) {
      absl::StrAppend(&text, "; line ", arm.line, arm.ran ? " ran" : " did not run");
    }
    text += "\n";
  }
  for (const Interned<Value>& value : thread.values) {
    absl::StrAppend(&text, "frame ", value->frame, ": ", value->Name(), " = ", value->text, "\n");
  }
}

}  // namespace

std::string Serialize(const Recording& recording) { return Encode(std::pair(recording.answers, recording.memory)); }

absl::StatusOr<Recording> Load(const std::string& path) {
  const absl::StatusOr<std::string> file = ReadFile(path, kMaxSize);
  if (!file.ok()) return file.status();
  Unpacker unpacker(*file, kMaxSize);
  std::string bytes;
  for (char byte = unpacker.Take(); !unpacker.exhausted(); byte = unpacker.Take()) bytes += byte;
  if (!unpacker.status().ok()) return unpacker.status();
  auto [answers, memory] = Decode<std::pair<decltype(Recording::answers), decltype(Recording::memory)>>(bytes);
  return Recording{std::move(answers), std::move(memory)};
}

absl::StatusOr<Snapshot> TakeInspections(Recording& recording, Target* source, const std::function<void()>& pause,
                                         std::vector<Runtime> runtimes) {
  const std::unique_ptr<Target> target = MakeRecordedTarget(recording, source);
  InspectionReader reader(*target, std::move(runtimes));
  Snapshot snapshot{.threshold_ns = kThreshold};
  for (const bool second : {false, true}) {
    if (second) pause();
    reader.TakeEvents();
    absl::StatusOr<Inspection> inspection = reader.Read();
    if (!inspection.ok()) return inspection.status();
    snapshot.inspections.push_back(*std::move(inspection));
  }
  return snapshot;
}

std::string ReportOf(const Snapshot& snapshot) {
  std::string text = RenderText(Analyze(snapshot, kThreshold), {.all_threads = true});
  for (const Group& group : snapshot.inspections.back().groups) AppendGroup(group, text);
  for (const Device& device : snapshot.inspections.back().devices) AppendDevice(device, text);
  // A job that has joined has too many values to review.
  for (const Thread& thread : snapshot.inspections.back().threads) {
    if (thread.branches && snapshot.inspections.back().ranks.empty()) AppendPythonState(thread, text);
  }
  return text;
}

}  // namespace torchbpf::replay
