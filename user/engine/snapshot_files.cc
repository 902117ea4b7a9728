// Reading what a user names: files and folders of snapshots, and of the Flight Recorder's dumps.
#include <malloc.h>

#include <algorithm>
#include <filesystem>
#include <limits>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "base/files.h"
#include "base/parallel.h"
#include "base/text.h"
#include "cluster/idle_threads.h"
#include "cluster/merge.h"
#include "cluster/other_jobs.h"
#include "daemon/incident_name.h"
#include "dumps/dumped_ranks.h"
#include "redact/redact.h"
#include "snapshot/snapshot_file.h"
#include "torchbpf/engine.h"

namespace torchbpf::engine {
namespace {

constexpr size_t kMaxFiles = 1 << 17;
constexpr int kMaxFolderDepth = 6;
constexpr unsigned kMaxReaders = 8;
constexpr size_t kFewestFilesFolded = 32;
constexpr size_t kMaxReasonSize = 4096;

struct Input {
  std::string path;
  bool expected = true;  // A folder may hold other files too.
  absl::StatusOr<Snapshot> snapshot = absl::UnknownError("not read yet");
  std::optional<RankDump> dump;
};

// Further down, only files that are named like snapshots or dumps count.
absl::Status AddFolder(const std::string& folder, std::vector<Input>& inputs) {
  std::map<std::string, bool> paths;
  std::error_code error;
  size_t entries = 0;
  for (std::filesystem::recursive_directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (++entries > kMaxFiles) return absl::InvalidArgumentError(absl::StrCat("it has over ", kMaxFiles, " files"));
    const std::string name = entry->path().filename();
    const bool hidden = absl::StartsWith(name, ".");
    if (hidden || entry.depth() >= kMaxFolderDepth) entry.disable_recursion_pending();
    const bool expected = ContainsAny(name, {".json", kMissingSuffix});
    const bool like_dump =
        RankInName(name) && (name.find('.') == std::string::npos || ContainsAny(name, {".pkl", ".pickle"}));
    if (hidden || (!expected && !like_dump && entry.depth() > 0)) continue;
    std::error_code gone;
    const uintmax_t size = entry->file_size(gone);
    const bool wanted =
        expected ? !gone || !entry->exists(gone) : !gone && (size > 0 || like_dump) && size <= kMaxSnapshotSize;
    if (wanted) paths.emplace(entry->path(), expected);
  }
  for (const auto& [path, expected] : paths) inputs.push_back({path, expected});
  if (error) return absl::InvalidArgumentError(error.message());
  return paths.empty() ? absl::NotFoundError("it has no snapshots and no dumps") : absl::OkStatus();
}

// If it is a dump, that goes into `input`.
absl::StatusOr<Snapshot> Load(Input& input) {
  const std::string& path = input.path;
  if (absl::string_view host = Basename(path); absl::ConsumeSuffix(&host, kMissingSuffix)) {
    const std::string reason = ReadFile(path, kMaxReasonSize).value_or("");
    return absl::NotFoundError(
        absl::StrCat("there is no snapshot of ", host, ": ", absl::StripAsciiWhitespace(reason)));
  }
  const absl::StatusOr<std::string> bytes =
      path == "-" ? ReadAll(STDIN_FILENO, kMaxSnapshotSize) : ReadFile(path, kMaxSnapshotSize);
  const std::string refusal = absl::StrCat("cannot read ", path == "-" ? "standard input" : path, ": ");
  if (!bytes.ok()) {
    return absl::Status(bytes.status().code(),
                        absl::StrCat(refusal, bytes.status().message(), ". Give a file that 'torchbpf dump' wrote."));
  }
  absl::StatusOr<Snapshot> snapshot = ParseSnapshot(*bytes);
  if (snapshot.ok()) return snapshot;
  absl::StatusOr<RankDump> dump = ParseDump(path, *bytes);
  const bool is_dump = !absl::IsNotFound(dump.status());
  if (dump.ok()) input.dump = std::move(*dump);
  // A checkpoint is a pickle too, but not of plain data. An empty file is what a rank leaves that is killed as it
  // dumps.
  input.expected = input.expected || bytes->empty() || (is_dump && !absl::IsUnimplemented(dump.status()));
  return absl::InvalidArgumentError(
      absl::StrCat(refusal, is_dump ? dump.status().message() : snapshot.status().message()));
}

void LeaveOutOtherJobs(const std::vector<std::string>& paths, std::vector<Snapshot>& snapshots,
                       std::vector<Gap>& gaps) {
  for (const auto& [index, why, doubtful] : FindOtherJobs(snapshots)) {
    const bool recording = !snapshots[index].inspections.back().timelines.empty();
    gaps.push_back({GapCode::kFileSkipped,
                    absl::StrCat(paths[index], " is ", why, ", and was left out. Analyze it by itself",
                                 recording ? ", or compare with it by --baseline" : ""),
                    0, doubtful});
    snapshots[index].inspections.clear();
  }
  std::erase_if(snapshots, [](const Snapshot& snapshot) { return snapshot.inspections.empty(); });
}

// A requeued job keeps its number, and clocks cannot always tell its starts apart.
void LeaveOutEarlierStarts(std::vector<Input>& inputs, std::vector<Gap>& gaps) {
  const auto name_of = [](const Input& input) {
    return IncidentName::Parse(Basename(input.path)).value_or(IncidentName());
  };
  std::map<std::string, uint32_t> restarts;
  for (const Input& input : inputs) {
    const IncidentName name = name_of(input);
    restarts[name.slurm_job] = std::max(restarts[name.slurm_job], name.restarts);
  }
  const size_t left_out = std::erase_if(inputs, [&](const Input& input) {
    const IncidentName name = name_of(input);
    return !name.host.empty() && name.restarts < restarts[name.slurm_job];
  });
  if (left_out == 0) return;
  gaps.push_back(
      {GapCode::kFileSkipped, absl::StrCat("left out: ", Count(left_out, "incident"),
                                           " from before Slurm requeued the job. Name those files to analyze them")});
}

struct Loaded {
  std::vector<Snapshot> snapshots;
  std::vector<RankDump> dumps;
  std::vector<Gap> gaps;
  std::vector<std::string> missing;
};

// Their stand-ins would differ, so that one job would look like several.
absl::Status CheckRedactedAlike(const std::vector<std::string>& paths, const std::vector<Snapshot>& snapshots) {
  for (size_t index = 1; index < snapshots.size(); ++index) {
    if (RedactionMarkOf(snapshots[index]) == RedactionMarkOf(snapshots[0])) continue;
    return absl::InvalidArgumentError(
        absl::StrCat(paths[0], " and ", paths[index],
                     " were not redacted together, so they cannot be merged. Analyze each by itself, "
                     "or redact all the originals at once with: torchbpf analyze FILE... --redact -o FOLDER"));
  }
  return absl::OkStatus();
}

absl::StatusOr<Loaded> LoadAll(const std::vector<std::string>& paths, const LoadOptions& options) {
  std::vector<Input> inputs;
  Loaded loaded;
  auto& [snapshots, dumps, gaps, missing] = loaded;
  for (const std::string& path : paths) {
    if (std::error_code error; !std::filesystem::is_directory(path, error)) {
      inputs.push_back({path});
    } else if (const absl::Status status = AddFolder(path, inputs); !status.ok()) {
      gaps.push_back({GapCode::kSnapshotMissing,
                      absl::StrCat("cannot read the folder ", path, ": ", status.message(),
                                   ". Give one with files that 'torchbpf dump' wrote"),
                      0, true});
      missing.push_back(path);
    }
  }
  if (!options.taken_together) LeaveOutEarlierStarts(inputs, gaps);
  const bool folds = !options.all_threads && inputs.size() >= kFewestFilesFolded;
  InParallel(inputs.size(), std::min(std::thread::hardware_concurrency(), kMaxReaders), [&](size_t index) {
    absl::StatusOr<Snapshot>& snapshot = inputs[index].snapshot = Load(inputs[index]);
    if (folds && snapshot.ok()) FoldIdleThreads(*snapshot);
  });

  std::vector<std::string> sources;
  for (Input& input : inputs) {
    const absl::Status& status = input.snapshot.status();
    if (status.ok()) {
      sources.push_back(input.path);
      snapshots.push_back(*std::move(input.snapshot));
    } else if (input.dump) {
      dumps.push_back(*std::move(input.dump));
    } else if (input.expected) {
      gaps.push_back({absl::IsNotFound(status) ? GapCode::kSnapshotMissing : GapCode::kSnapshotDamaged,
                      std::string(absl::StripSuffix(status.message(), ".")), 0, true});
      missing.emplace_back(absl::StripSuffix(Basename(input.path), kMissingSuffix));
    } else {
      gaps.push_back({GapCode::kFileSkipped,
                      absl::StrCat(input.path, " could not be read as a snapshot or a dump, and was left out")});
    }
  }
  if (snapshots.empty() && dumps.empty()) {
    const Gap& worst = *std::ranges::max_element(gaps, {}, &Gap::could_hide_finding);
    return absl::InvalidArgumentError(
        absl::StrCat(gaps.size() > 1 ? absl::StrCat("none of ", gaps.size(), " files could be read. For one, ") : "",
                     worst.message, ".", worst.could_hide_finding ? "" : " Give a file that 'torchbpf dump' wrote."));
  }
  if (const absl::Status status = CheckRedactedAlike(sources, snapshots); !status.ok()) return status;
  if (!options.taken_together) LeaveOutOtherJobs(sources, snapshots, gaps);
  return loaded;
}

}  // namespace

absl::StatusOr<SnapshotFiles> LoadEachSnapshot(const std::vector<std::string>& paths, const Hooks& hooks) {
  absl::StatusOr<Loaded> loaded = LoadAll(paths, {});
  if (!loaded.ok()) return loaded.status();
  if (!loaded->dumps.empty()) {
    return absl::InvalidArgumentError(absl::StrCat(
        loaded->dumps[0].path,
        " is a dump of the Flight Recorder, which cannot be saved as a snapshot. Leave out -o to get a report."));
  }
  for (const Gap& gap : loaded->gaps) hooks.on_note(gap.message);
  return SnapshotFiles{std::move(loaded->snapshots), std::move(loaded->missing)};
}

absl::StatusOr<Snapshot> LoadSnapshots(const std::vector<std::string>& paths, const LoadOptions& options) {
  absl::StatusOr<Loaded> loaded = LoadAll(paths, options);
  if (!loaded.ok()) return loaded.status();
  auto& [snapshots, dumps, gaps, missing] = *loaded;
  int64_t started = std::numeric_limits<int64_t>::max();
  for (const Snapshot& snapshot : snapshots) started = std::min(started, StartOfJob(snapshot));
  if (snapshots.empty()) snapshots.push_back({.threshold_ns = kDefaultThreshold});
  Nanos threshold = options.threshold;
  if (threshold == 0) threshold = std::ranges::min_element(snapshots, {}, &Snapshot::threshold_ns)->threshold_ns;
  const bool many = snapshots.size() >= kFewestFilesFolded;
  Snapshot merged = snapshots.size() == 1 ? std::move(snapshots[0]) : Merge(std::move(snapshots), threshold);
  merged.threshold_ns = threshold;
  // The threads that read the files have heaps of their own, which the analysis would not use.
  if (many) malloc_trim(0);
  if (const absl::Status status = dumps.empty() ? absl::OkStatus() : AddDumps(std::move(dumps), started, merged);
      !status.ok()) {
    return status;
  }
  std::ranges::sort(gaps);
  std::vector<Gap>& all = merged.inspections.back().gaps;
  all.insert(all.begin(), gaps.begin(), gaps.end());
  return merged;
}

absl::StatusOr<Pace> LoadPace(const std::string& path, const UserCode& user_code) {
  absl::StatusOr<Snapshot> snapshot = LoadSnapshots({path});
  if (!snapshot.ok()) return snapshot.status();
  const bool recorded = !snapshot->inspections.back().timelines.empty();
  if (!RedactionMarkOf(*snapshot).empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat(path, " is redacted, so its lines cannot be matched. Give the original."));
  }
  std::optional<Pace> pace = engine::Judge(*std::move(snapshot), user_code).pace;
  if (pace) return *std::move(pace);
  return absl::InvalidArgumentError(
      absl::StrCat(path, recorded ? " is of a job that hung" : " is a snapshot, and no recording of a job's pace",
                   ". Save one with 'torchbpf slow -o FILE' while the job runs well."));
}

}  // namespace torchbpf::engine
