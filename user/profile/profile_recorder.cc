#include "profile/profile_recorder.h"

#include <algorithm>
#include <limits>

#include "absl/strings/str_cat.h"
#include "analysis/profile.h"
#include "base/time.h"
#include "profile/polling_profiler.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxTracks = 1 << 16;
constexpr size_t kMaxKeys = 1024;

std::unique_ptr<Profiler> ProfilerFor(Capturer& capturer, Profiler::Handlers handlers) {
  if (capturer.tracer() == nullptr) return std::make_unique<PollingProfiler>(capturer, std::move(handlers));
  return std::make_unique<BpfProfiler>(*capturer.tracer(), std::move(handlers));
}

}  // namespace

ProfileRecorder::ProfileRecorder(Capturer& capturer, bool wall, ScheduleLog* log)
    : capturer_(capturer),
      wall_(wall),
      log_(log),
      profiler_(ProfilerFor(
          capturer, {[this](const profile_sample& sample, std::span<const char> stack) { OnSample(sample, stack); },
                     [this](const off_cpu_record& wait) { OnWait(wait); },
                     [this](const nccl_call_time& call) {
                       if (log_ != nullptr) log_->AddNcclCall(call);
                     }})) {}

// The first inspection is slow, as it opens the job's libraries. The second has the waits that were under way at the
// start.
absl::StatusOr<Inspection> ProfileRecorder::Start() {
  absl::Status status = TakeInspection().status();
  if (status.ok()) status = profiler_->Start(wall_, log_ != nullptr);
  start_ = MonotonicNow();
  end_ = std::numeric_limits<Nanos>::max();
  return status.ok() ? TakeInspection() : status;
}

ProfileRecorder::Track* ProfileRecorder::TrackOf(uint32_t pid, uint32_t tid) {
  if (tracks_.size() >= kMaxTracks && !tracks_.contains(static_cast<int>(tid))) tid = pid;
  const auto [slot, is_new] = tracks_.try_emplace(static_cast<int>(tid));
  if (is_new) {
    if (const auto main = tracks_.find(static_cast<int>(pid)); main != tracks_.end()) {
      slot->second.seen = {
          .rank = main->second.seen.rank, .process = main->second.seen.process, .launcher = main->second.seen.launcher};
    }
    slot->second.seen.pid = static_cast<int>(pid);
    slot->second.seen.thread = "(short-lived)";
    wants_inspection_ = true;
  }
  return &slot->second;
}

void ProfileRecorder::OnSample(const profile_sample& sample, std::span<const char> stack) {
  Track& track = *TrackOf(sample.pid, sample.tid);
  const ProcessView* process = capturer_.readings().job.FindProcess(static_cast<int>(sample.pid));
  std::shared_ptr<Site> site = process != nullptr && process->readable()
                                   ? SiteOfSample(capturer_.readings().python, *process, sample, stack)
                                   : nullptr;
  if (sample.key == KEY_RUNNING || sample.key == KEY_YIELDING) {
    if (sample.key == KEY_RUNNING) track.totals[site] += Profiler::kTimerPeriod;
    if (log_ != nullptr) log_->AddSample(sample, site);
    return;
  }
  if (track.last.size() >= kMaxKeys) track.last.clear();
  track.present = track.last[sample.key] = std::move(site);
}

std::shared_ptr<Site> ProfileRecorder::SeenSite(const Track& track) {
  const Sample& seen = track.seen;
  if (!seen.stack) return nullptr;
  std::tuple key(*seen.stack, seen.awaited.empty() ? kAwaitsCpu : seen.awaited, !seen.idle);
  for (Frame& frame : std::get<0>(key)) frame.offset = 0;
  if (seen_sites_.size() >= kMaxTracks && !seen_sites_.contains(key)) return nullptr;
  std::shared_ptr<Site>& site = seen_sites_[key];
  if (site) return site;
  site = std::make_shared<Site>(SiteAt(seen.stack, track.facts, capturer_.readings().job.classifier.rules()));
  // The recognisers know better.
  site->awaited = std::get<1>(key);
  site->must_end = !seen.idle;
  return site;
}

void ProfileRecorder::OnWait(const off_cpu_record& wait) {
  Track& track = *TrackOf(wait.pid, wait.tid);
  const Nanos start = std::max(static_cast<Nanos>(wait.start_ns), start_);
  const Nanos end = std::min(static_cast<Nanos>(wait.end_ns), end_);
  std::shared_ptr<Site> site = std::exchange(track.present, nullptr);
  // An inspection that fell within the wait has its stack. Otherwise it is like the last that slept at that very spot.
  const bool inspected =
      track.seen.stack && (wait.key == KEY_BEFORE_RECORDING || (start < last_inspection_ && last_inspection_ < end));
  if (!site && inspected) site = SeenSite(track);
  if (const auto last = track.last.find(wait.key); !site && last != track.last.end()) site = last->second;
  track.switched = true;
  if (end <= start) return;
  track.totals[site] += end - start;
  if (log_ != nullptr) log_->AddWait(wait, site);
}

void ProfileRecorder::Learn(const Inspection& inspection) {
  for (auto& [tid, track] : tracks_) track.asleep = false;
  const std::vector<Sample> samples = SamplesOf(inspection);
  std::set<int> alive;
  for (size_t i = 0; i < samples.size(); ++i) {
    const Thread& thread = inspection.threads[i];
    if (thread.runs_on != 0) continue;
    Track& track = *TrackOf(thread.pid, thread.tid);
    // One that had no Python frames at its last sample, as we did not know it yet, is better told by this inspection.
    const bool fresh = !std::exchange(track.alive, true);
    track.seen = samples[i];
    track.library_thread = thread.library_thread;
    track.asleep = thread.state != ThreadState::kRunning;
    if (fresh && track.asleep) track.present = nullptr;
    alive.insert(thread.tid);
    const ThreadView& view = capturer_.readings().job.processes.at(thread.pid).threads.at(thread.tid);
    track.facts = {view.blocked() ? std::optional<int64_t>(view.facts.syscall) : std::nullopt, view.argument(0),
                   thread.wait && inspection.resources[thread.wait->resource].kind == WaitKind::kGil};
    if (const std::optional<python_walk> walk =
            view.ran || fresh ? PythonWalkOf(capturer_.readings().python, view) : std::nullopt) {
      profiler_->SetPythonWalk(thread.tid, *walk);
    }
    // A thread that spins for its GPU is waiting, and never leaves the CPU.
    const bool spins = !track.asleep && thread.wait && inspection.resources[thread.wait->resource].on_device;
    if (spins && !wall_ && start_ > 0) {
      track.totals[SeenSite(track)] += inspection.time_ns - std::max(last_inspection_, start_);
    }
  }
  for (auto& [tid, track] : tracks_) {
    if (track.alive && !alive.contains(tid)) profiler_->ForgetPythonWalk(tid);
    track.alive = alive.contains(tid);
  }
}

absl::StatusOr<Inspection> ProfileRecorder::TakeInspection() {
  Drain();
  std::map<int, std::shared_ptr<Site>> before;
  for (const auto& [tid, track] : tracks_) before[tid] = track.present;
  absl::StatusOr<Inspection> inspection = capturer_.TakeInspection();
  if (!inspection.ok()) return inspection;
  Learn(*inspection);
  last_inspection_ = inspection->time_ns;
  wants_inspection_ = false;
  Drain();
  // What an inspection says of a wait that lasted all through it holds for the other waits at that site.
  for (const Thread& thread : inspection->threads) {
    const auto track = tracks_.find(thread.tid);
    const std::shared_ptr<Site>& site = before[thread.tid];
    if (!site || !thread.wait || !track->second.asleep || track->second.present != site ||
        site->awaited == kAwaitsCpu || site->must_end) {
      continue;
    }
    site->awaited = track->second.seen.awaited;
    site->must_end = thread.wait->must_end;
  }
  return inspection;
}

Profile ProfileRecorder::Finish() {
  end_ = MonotonicNow();
  for (off_cpu_record wait : profiler_->Stop()) {
    wait.end_ns = end_;
    wait.rival = RIVAL_NONE;
    if (wait.start_ns != 0) OnWait(wait);
    TrackOf(wait.pid, wait.tid)->switched = true;
  }
  Profile profile{.title = absl::StrCat(wall_ ? "Wall" : "Off-CPU", " time over ", FormatDuration(end_ - start_)),
                  .duration_ns = end_ - start_};
  for (auto& [tid, track] : tracks_) {
    if (!track.switched && track.asleep) {
      OnWait({.pid = static_cast<uint32_t>(track.seen.pid),
              .tid = static_cast<uint32_t>(tid),
              .key = KEY_BEFORE_RECORDING,
              .end_ns = static_cast<uint64_t>(end_)});
    }
    for (const auto& [site, time] : track.totals) {
      Sample& sample = profile.samples.emplace_back(track.seen);
      sample.stack = site ? site->stack : nullptr;
      sample.awaited = site ? site->awaited : "not sampled";
      const bool own_code = sample.stack && std::ranges::any_of(*sample.stack, &Frame::user);
      const bool helper = tid != sample.pid && (track.library_thread || sample.stack) && !own_code;
      sample.idle = (helper || ServesOthers(sample)) && !(site && site->must_end);
      sample.time_ns = time;
    }
  }
  return profile;
}

}  // namespace torchbpf
