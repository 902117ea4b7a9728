// Records a profile, beside whatever else its capturer is used for.
#pragma once

#include <map>
#include <memory>

#include "host/capturer.h"
#include "kernel/profiler.h"
#include "profile/schedule_log.h"
#include "profile/stack_samples.h"
#include "torchbpf/profile.h"

namespace torchbpf {

class ProfileRecorder {
 public:
  // With `wall`, running time counts too. A log gets each event, and who has ended each sleep.
  ProfileRecorder(Capturer& capturer, bool wall, ScheduleLog* log = nullptr);

  // Gives the inspection with which the recording begins.
  absl::StatusOr<Inspection> Start();
  int64_t Drain() { return profiler_->Drain(); }
  Nanos LongestRest() const { return profiler_->LongestRest(); }

  // Stands in for the capturer's. Inspections give the threads their names, and the long waits their objects.
  absl::StatusOr<Inspection> TakeInspection();

  // Whether a thread has been met whose stack cannot be read until the next inspection.
  bool wants_inspection() const { return wants_inspection_; }
  bool logs() const { return log_ != nullptr; }
  bool full() const { return log_ != nullptr && log_->full(); }
  uint64_t lost() const { return capturer_.tracer() != nullptr ? capturer_.tracer()->Counter(COUNTER_LOST_WAITS) : 0; }

  // Waits that have not ended count up to now.
  Profile Finish();

 private:
  struct Track {
    Sample seen;  // As the last inspection that had it did, with its stack at that time.
    SampleFacts facts;
    bool library_thread = false;
    bool asleep = false;
    bool alive = false;
    bool switched = false;
    std::shared_ptr<Site> present;                   // Of the wait that it is in, if that has been sampled.
    std::map<uint64_t, std::shared_ptr<Site>> last;  // By key.
    std::map<std::shared_ptr<Site>, Nanos> totals;
  };

  void OnSample(const profile_sample& sample, std::span<const char> stack);
  void OnWait(const off_cpu_record& wait);
  void Learn(const Inspection& inspection);
  Track* TrackOf(uint32_t pid, uint32_t tid);
  std::shared_ptr<Site> SeenSite(const Track& track);

  Capturer& capturer_;
  bool wall_;
  ScheduleLog* log_;
  std::unique_ptr<Profiler> profiler_;
  Nanos start_ = 0;
  Nanos end_ = 0;
  Nanos last_inspection_ = 0;
  bool wants_inspection_ = false;
  std::map<int, Track> tracks_;
  std::map<std::tuple<std::vector<Frame>, std::string, bool>, std::shared_ptr<Site>> seen_sites_;
};

}  // namespace torchbpf
