#include "capture/recorder.h"

#include <algorithm>
#include <limits>

#include "absl/strings/str_cat.h"
#include "analysis/profile.h"
#include "base/time.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxTracks = 1 << 16;
constexpr size_t kMaxKeys = 1024;

}  // namespace

Recorder::Recorder(Capturer& capturer, bool wall)
    : capturer_(capturer),
      wall_(wall),
      profiler_(capturer.tracer(),
                {[this](const moment_record& moment, std::span<const char> stack) { OnMoment(moment, stack); },
                 [this](const off_cpu_record& wait) { OnWait(wait); }}) {}

// The first look is slow, as it opens the job's libraries. The second has the waits that were under way at the start.
absl::Status Recorder::Start() {
  absl::Status status = TakeLook().status();
  if (status.ok()) status = profiler_.Start(wall_);
  start_ = MonotonicNow();
  end_ = std::numeric_limits<Nanos>::max();
  return status.ok() ? TakeLook().status() : status;
}

Recorder::Track* Recorder::TrackOf(uint32_t pid, uint32_t tid) {
  if (tracks_.size() >= kMaxTracks && !tracks_.contains(static_cast<int>(tid))) tid = pid;
  const auto [slot, is_new] = tracks_.try_emplace(static_cast<int>(tid));
  if (is_new) {
    if (const auto main = tracks_.find(static_cast<int>(pid)); main != tracks_.end()) {
      slot->second.seen = {.rank = main->second.seen.rank, .process = main->second.seen.process};
    }
    slot->second.seen.pid = static_cast<int>(pid);
    slot->second.seen.thread = "(short-lived)";
    wants_look_ = true;
  }
  return &slot->second;
}

void Recorder::OnMoment(const moment_record& moment, std::span<const char> stack) {
  Track& track = *TrackOf(moment.pid, moment.tid);
  ProcessView* process = capturer_.scene().FindProcess(static_cast<int>(moment.pid));
  std::shared_ptr<Site> site =
      process != nullptr && process->readable() ? SiteOfMoment(*process, moment, stack) : nullptr;
  if (moment.key == KEY_RUNNING) {
    track.totals[site] += Profiler::kTimerPeriod;
    return;
  }
  if (track.last.size() >= kMaxKeys) track.last.clear();
  track.present = track.last[moment.key] = std::move(site);
}

std::shared_ptr<Site> Recorder::SeenSite(const Track& track) {
  const Sample& seen = track.seen;
  if (!seen.stack) return nullptr;
  std::tuple key(*seen.stack, seen.awaited.empty() ? kAwaitsCpu : seen.awaited, !seen.idle);
  for (Frame& frame : std::get<0>(key)) frame.offset = 0;
  if (seen_sites_.size() >= kMaxTracks && !seen_sites_.contains(key)) return nullptr;
  std::shared_ptr<Site>& site = seen_sites_[key];
  if (!site) site = std::make_shared<Site>(Site{seen.stack, std::get<1>(key), !seen.idle});
  return site;
}

void Recorder::OnWait(const off_cpu_record& wait) {
  Track& track = *TrackOf(wait.pid, wait.tid);
  const Nanos start = std::max(static_cast<Nanos>(wait.start_ns), start_);
  const Nanos end = std::min(static_cast<Nanos>(wait.end_ns), end_);
  std::shared_ptr<Site> site = std::exchange(track.present, nullptr);
  // A look that fell within the wait has its stack. Otherwise it is like the last that slept at that very spot.
  const bool looked_at =
      track.seen.stack && (wait.key == KEY_BEFORE_RECORDING || (start < last_look_ && last_look_ < end));
  if (!site && looked_at) site = SeenSite(track);
  if (const auto last = track.last.find(wait.key); !site && last != track.last.end()) site = last->second;
  track.switched = true;
  if (end > start) track.totals[site] += end - start;
}

void Recorder::Learn(const Look& look) {
  for (auto& [tid, track] : tracks_) track.asleep = false;
  const std::vector<Sample> samples = SamplesOf(look);
  std::set<int> alive;
  for (size_t i = 0; i < samples.size(); ++i) {
    const Thread& thread = look.threads[i];
    Track& track = *TrackOf(thread.pid, thread.tid);
    // One that had no Python frames at its last sample, as we did not know it yet, is better told by this look.
    const bool fresh = !std::exchange(track.alive, true);
    track.seen = samples[i];
    track.helper = thread.helper;
    track.asleep = thread.state != ThreadState::kRunning;
    if (fresh && track.asleep) track.present = nullptr;
    alive.insert(thread.tid);
    const ThreadView& view = capturer_.scene().processes.at(thread.pid).threads.at(thread.tid);
    if (const std::optional<python_walk> walk = view.ran ? PythonWalkOf(view) : std::nullopt) {
      profiler_.SetPythonWalk(thread.tid, *walk);
    }
    // A thread that spins for its GPU is waiting, and never leaves the CPU.
    const bool spins = !track.asleep && thread.wait && look.resources[thread.wait->resource].on_device;
    if (spins && !wall_ && start_ > 0) track.totals[SeenSite(track)] += look.time_ns - std::max(last_look_, start_);
  }
  for (auto& [tid, track] : tracks_) {
    if (track.alive && !alive.contains(tid)) profiler_.ForgetPythonWalk(tid);
    track.alive = alive.contains(tid);
  }
}

absl::StatusOr<Look> Recorder::TakeLook() {
  Drain();
  std::map<int, std::shared_ptr<Site>> before;
  for (const auto& [tid, track] : tracks_) before[tid] = track.present;
  absl::StatusOr<Look> look = capturer_.TakeLook();
  if (!look.ok()) return look;
  Learn(*look);
  last_look_ = look->time_ns;
  wants_look_ = false;
  Drain();
  // What a look says of a wait that lasted all through it holds for the other waits at that site.
  for (const Thread& thread : look->threads) {
    const auto track = tracks_.find(thread.tid);
    const std::shared_ptr<Site>& site = before[thread.tid];
    if (!site || !thread.wait || !track->second.asleep || track->second.present != site ||
        site->awaited == kAwaitsCpu || site->must_end) {
      continue;
    }
    site->awaited = track->second.seen.awaited;
    site->must_end = thread.wait->must_end;
  }
  return look;
}

Profile Recorder::Finish() {
  end_ = MonotonicNow();
  for (off_cpu_record wait : profiler_.Stop()) {
    wait.end_ns = end_;
    if (wait.start_ns != 0) OnWait(wait);
    TrackOf(wait.pid, wait.tid)->switched = true;
  }
  Profile profile{.title = absl::StrCat(wall_ ? "Wall" : "Off-CPU", " time over ", FormatDuration(end_ - start_)),
                  .duration_ns = end_ - start_};
  for (auto& [tid, track] : tracks_) {
    if (!track.switched && track.asleep) track.totals[SeenSite(track)] += end_ - start_;
    for (const auto& [site, time] : track.totals) {
      Sample& sample = profile.samples.emplace_back(track.seen);
      sample.stack = site ? site->stack : nullptr;
      sample.awaited = site ? site->awaited : "not sampled";
      const bool own_code = sample.stack && std::ranges::any_of(*sample.stack, &Frame::user);
      sample.idle = tid != sample.pid && (track.helper || sample.stack) && !own_code && !(site && site->must_end);
      sample.time_ns = time;
    }
  }
  return profile;
}

}  // namespace torchbpf
