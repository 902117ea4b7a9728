#include <rapidjson/document.h>

#include <algorithm>
#include <stdexcept>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "snapshot/field_reader.h"
#include "snapshot/fields.h"
#include "snapshot/json_tree.h"
#include "snapshot/snapshot_file.h"
#include "snapshot/upgrade.h"

namespace torchbpf {
namespace {

using Json = rapidjson::Value;

constexpr absl::string_view kRemedy = "Copy it again, or make a new one with: sudo torchbpf dump --pid N -o FILE";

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
    Snapshot snapshot = ReadFields(file, spent);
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
