#include "snapshot/upgrade.h"

#include <algorithm>
#include <csignal>
#include <cstring>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/text.h"

namespace torchbpf {
namespace {

// The words are spelt out, and not taken from the tables, as those may be reworded and old files cannot.
Ending EndingIn(absl::string_view note) {
  if (note == "was left behind by a fork") return {GoneReason::kLeftByFork};
  if (note == "has probably died") return {GoneReason::kProbablyDied};
  if (note == "is not running") return {GoneReason::kNotRunning};
  int number = 0;
  if (absl::ConsumePrefix(&note, "exited with status ") && absl::SimpleAtoi(note, &number) && number >= 0) {
    return {GoneReason::kExitedWithStatus, number};
  }
  if (!absl::ConsumePrefix(&note, "was killed by ")) return {GoneReason::kExited};
  for (int signal = 1; signal < NSIG; ++signal) {
    const char* name = sigabbrev_np(signal);
    if (note == (name != nullptr ? std::string("SIG") + name : "signal " + std::to_string(signal))) number = signal;
  }
  return {GoneReason::kKilled, number};
}

StoreId WithoutLauncher(absl::string_view name) {
  absl::string_view place = name;
  uint32_t port = 0;
  if (absl::ConsumePrefix(&place, RowOf(StoreKind::kTcp).prefix)) {
    const size_t colon = place.rfind(':');
    if (absl::SimpleAtoi(place.substr(colon + 1), &port)) {
      return StoreId::Tcp(std::string(place.substr(0, colon)), port);
    }
  } else if (absl::ConsumePrefix(&place, RowOf(StoreKind::kLoopback).prefix)) {
    const std::pair<std::string, std::string> parts = absl::StrSplit(place, absl::MaxSplits(StoreId::kInNamespace, 1));
    if (absl::SimpleAtoi(parts.first, &port)) return StoreId::Loopback(port, parts.second);
  }
  for (const StoreKind kind : {StoreKind::kFile, StoreKind::kCommunicator}) {
    if (place = name; absl::ConsumePrefix(&place, RowOf(kind).prefix)) return {kind, std::string(place)};
  }
  return {StoreKind::kOther, std::string(name)};
}

// The first release recorded only for how long a thread had been on one line. A thread has moved if that time grew by
// less than half of the time between two inspections.
void AddProgress(const Inspection* before, Inspection& inspection) {
  absl::flat_hash_map<std::pair<int, Nanos>, Nanos> earlier;
  for (size_t i = 0; before != nullptr && i < before->threads.size(); ++i) {
    earlier[{before->threads[i].tid, before->threads[i].start_ns}] = before->threads[i].in_place_ns;
  }
  for (Thread& thread : inspection.threads) {
    if (thread.quiet_ns) continue;
    thread.quiet_ns = thread.in_place_ns;
    const auto was = earlier.find({thread.tid, thread.start_ns});
    thread.moved =
        was != earlier.end() && thread.in_place_ns < was->second + (inspection.time_ns - before->time_ns) / 2;
  }
}

// Branches were once saved with only the name of their function, and only their text told a loop.
void PlaceBranches(Thread& thread) {
  if (!thread.branches || !thread.stack) return;
  std::vector<const Frame*> frames;
  for (auto frame = thread.stack->rbegin(); frame != thread.stack->rend(); ++frame) {
    if (frame->python) frames.push_back(&*frame);
  }
  for (Branch& branch : *thread.branches) {
    if (branch.frame != 0) continue;
    const auto own = std::ranges::find_if(
        frames, [&](const Frame* frame) { return frame->function == branch.function && frame->file == branch.file; });
    branch.frame = static_cast<int>(own - frames.begin());
    if (StartsWithAny(branch.source, {"for ", "while "})) branch.kind = BranchKind::kLoop;
  }
}

void UpgradeInspection(Inspection& inspection) {
  for (Resource& resource : inspection.resources) {
    for (Party& party : resource.parties) {
      if (party.kind == Party::Kind::kGone && party.ending.empty()) party.ending = EndingIn(party.note);
    }
  }
  for (Rank& rank : inspection.ranks) {
    if (rank.state == Rank::State::kGone && rank.ending.empty()) rank.ending = EndingIn(rank.note);
  }
  for (Process& process : inspection.processes) {
    if (process.role_kind.empty() && absl::StartsWith(process.role, "DataLoader worker")) {
      process.role_kind = ProcessRole::kDataLoaderWorker;
    }
  }
  for (Thread& thread : inspection.threads) {
    PlaceBranches(thread);
    // Only a thread whose whole stack was seen was ever taken for a library's.
    thread.whole_stack = thread.whole_stack || thread.library_thread;
    if (thread.short_name.empty() && absl::StartsWith(thread.name, "Thread-") && absl::StrContains(thread.name, ' ')) {
      thread.short_name = thread.name.str().substr(0, thread.name.str().find(' '));
    }
  }
  for (Group& group : inspection.groups) group.meshed = group.meshed || group.backend == "gloo";
}

}  // namespace

void Upgrade(Snapshot& snapshot) {
  const Inspection* before = nullptr;
  for (Inspection& inspection : snapshot.inspections) {
    UpgradeInspection(inspection);
    AddProgress(std::exchange(before, &inspection), inspection);
  }
}

StoreId ParseStoreName(absl::string_view name) {
  const absl::string_view under = StoreId::kUnderLauncher;
  const size_t end = name.rfind(under);
  int launcher = 0;
  const bool has_launcher =
      end != absl::string_view::npos && absl::SimpleAtoi(name.substr(end + under.size()), &launcher);
  StoreId id = has_launcher ? WithoutLauncher(name.substr(0, end)).UnderLauncher(launcher) : WithoutLauncher(name);
  return id.name() == name ? id : StoreId(StoreKind::kOther, std::string(name));
}

}  // namespace torchbpf
