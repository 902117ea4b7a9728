#include "analysis/profile.h"

#include <algorithm>
#include <map>

#include "analysis/groups.h"
#include "base/rank_text.h"
#include "torchbpf/names.h"

namespace torchbpf {
namespace {

std::string NameOfAwaited(const Resource& resource) {
  if (resource.in_group && !resource.in_group->joining) return CallName(resource.in_group->operation);
  return LabelOf(resource.kind);
}

}  // namespace

bool ServesOthers(const Sample& sample) {
  if (sample.launcher) return true;
  if (sample.rank || !sample.stack || std::ranges::any_of(*sample.stack, &Frame::user)) return false;
  return std::any_of(sample.stack->begin(), std::ranges::find_if(*sample.stack, StartsProcess),
                     HasRole{FrameRole::kServesOthers});
}

std::vector<Sample> SamplesOf(const Inspection& inspection) {
  // A wait for a GPU gets its operation only from the other ranks.
  const std::optional<LinkedInspection> linked =
      inspection.devices.empty() ? std::nullopt : std::optional<LinkedInspection>(inspection);
  const std::vector<Resource>& resources = linked ? linked->inspection.resources : inspection.resources;
  std::map<int, Sample> processes;
  for (const Process& process : inspection.processes) {
    processes[process.pid].process = process.role.empty() ? process.name : process.role;
  }
  for (const Rank& rank : inspection.ranks) processes[rank.pid].rank = rank.rank;
  for (const Process& process : inspection.processes) {
    const auto parent = processes.find(process.parent_pid);
    if (processes[process.pid].rank && parent != processes.end()) parent->second.launcher = !parent->second.rank;
  }
  std::vector<Sample> samples;
  for (const Thread& thread : inspection.threads) {
    Sample& sample = samples.emplace_back(processes[thread.pid]);
    sample.pid = inspection.HostId(thread.pid);
    sample.thread = thread.name;
    sample.stack = thread.stack;
    const bool running = thread.state == ThreadState::kRunning;
    sample.awaited = thread.wait ? NameOfAwaited(resources[thread.wait->resource])
                     : running   ? ""
                                 : NameOf(thread.state);
    sample.idle = (thread.library_thread || ServesOthers(sample)) && !thread.task &&
                  (thread.wait ? !thread.wait->must_end : !running);
  }
  return samples;
}

Profile ProfileOf(const Snapshot& snapshot, bool wall, const UserCode& user_code) {
  Inspection inspection = snapshot.inspections.back();
  Classifier(UserCodeOf(inspection, user_code)).Classify(inspection);
  const Nanos between =
      std::max(inspection.time_ns - snapshot.inspections.at(snapshot.inspections.size() - 2).time_ns, kMillisecond);
  Profile profile{.title = "What each thread waits in, as wide as its wait is old", .samples = SamplesOf(inspection)};
  for (size_t i = 0; i < inspection.threads.size(); ++i) {
    const Thread& thread = inspection.threads[i];
    const Nanos age = thread.wait                             ? thread.wait->age_ns
                      : thread.state == ThreadState::kRunning ? thread.in_place_ns
                                                              : thread.asleep_ns;
    profile.samples[i].time_ns = std::min(std::max(age, thread.wait ? kMillisecond : between), Nanos{1} << 50);
  }
  std::erase_if(profile.samples, [&](const Sample& sample) { return !wall && sample.awaited.empty(); });
  return profile;
}

}  // namespace torchbpf
