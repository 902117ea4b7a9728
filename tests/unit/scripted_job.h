// A job, a clock and a command for the monitor, all of the test's own. No real time passes.
#pragma once

#include <gtest/gtest.h>
#include <sys/syscall.h>

#include <csignal>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "job_builder.h"
#include "monitor/monitor.h"

namespace torchbpf {

// Times are counted from the monitor's start.
class ScriptedJob : public testing::Test, public Clock, public InspectionSource, public MonitorClient {
 protected:
  static constexpr Nanos kStart = 1000 * kSecond;

  static void Deadlock(JobBuilder& job, int first = 100, int second = 101) {
    job.Locks(first, {ByThread(second)}, kShort);
    job.Locks(second, {ByThread(first)}, kShort);
  }
  static void Stall(JobBuilder& job, int waiter, int culprit, Nanos age = kLong) {
    job.Locks(waiter, {ByThread(culprit)}, age);
    job.Runs(culprit);
  }

  // Until the monitor ends by itself, or else for `limit`.
  void Follow(Mode& mode, Nanos limit = 3600 * kSecond) {
    limit_ = limit;
    Monitor monitor(mode, *this, *this, *this);
    status_ = monitor.Run();
    report_ = monitor.report();
    history_ = monitor.history();
  }

  int InspectionsBetween(Nanos from, Nanos to) const {
    return static_cast<int>(std::ranges::count_if(
        inspections_, [&](int ms) { return from <= ms * kMillisecond && ms * kMillisecond < to; }));
  }
  int Milliseconds() const { return static_cast<int>(time_ / kMillisecond); }

  // The script. These read `time_`.
  std::function<void(JobBuilder& job)> job_ = [](JobBuilder& job) { job.Runs(100); };
  std::function<OpenQuestions()> questions_ = [] { return OpenQuestions(); };
  std::function<std::map<int, int64_t>()> steps_ = [] { return std::map<int, int64_t>(); };
  bool succeeds_ = false;
  ExitStatuses exit_statuses_ = [](int /*pid*/) { return SIGKILL; };
  Nanos inspection_cost_ = 0;
  Nanos arming_takes_ = 0;
  Nanos parent_sees_end_at_ = kNever;
  Nanos source_fails_at_ = kNever;
  Nanos source_recovers_at_ = kNever;
  bool tries_again_ = false;

  // What has happened. The events read like "3100 appeared deadlock", in milliseconds.
  Nanos time_ = 0;
  std::vector<int> inspections_;
  std::vector<std::string> probes_;
  std::vector<std::string> events_;
  std::vector<std::string> reports_;
  int scans_ = 0;
  Traces tracing_;
  absl::Status status_;
  Report report_;
  Snapshot history_;

 private:
  Nanos Now() const override { return kStart + time_; }
  Nanos CpuTime() const override { return inspection_cost_ * std::ssize(inspections_); }
  int64_t UnixTime() const override { return Now() / kSecond; }

  Inspection Present() const {
    JobBuilder job;
    job.inspection.time_ns = Now();
    job_(job);
    return job.inspection;
  }

  std::string Host() const override { return "host"; }
  absl::StatusOr<Inspection> TakeInspection() override {
    if (time_ >= source_fails_at_ && time_ < source_recovers_at_) return absl::InternalError("no inspection");
    inspections_.push_back(Milliseconds());
    return Present();
  }
  std::optional<int> WaitStatusOf(int pid) const override { return exit_statuses_(pid); }
  OpenQuestions Questions() const override { return questions_(); }
  std::map<int, int64_t> CountSteps() override { return steps_(); }

  // A thread that waits has slept without a break, and any other works.
  absl::StatusOr<ThreadScan> ScanThreads() override {
    const Inspection inspection = Present();
    ThreadScan scan{.new_job = !std::exchange(found_, !inspection.threads.empty()) && !inspection.threads.empty()};
    ++scans_;
    for (const Thread& thread : inspection.threads) {
      scan_record& record = records_[thread.tid];
      record.tid = thread.tid;
      record.syscall = SYS_futex;
      record.flags = thread.wait ? SCAN_WATCHED | SCAN_ASLEEP : SCAN_WATCHED;
      record.sleeps += thread.wait ? 0 : 10;
      record.cpu_ns += thread.wait ? 0 : kSecond;
      scan.threads.push_back(record);
    }
    return scan;
  }

  void Note(std::vector<std::string>& log, absl::string_view what) const {
    log.push_back(absl::StrCat(Milliseconds(), " ", what));
  }
  void Arm(const char* what) {
    Note(probes_, what);
    time_ += arming_takes_;
  }
  void FollowLifecycle() override { Arm("lifecycle"); }
  void ArmEverything() override { Arm("everything"); }
  void ArmOnlyHistories(bool on) override { Note(probes_, on ? "histories" : "everything"); }
  void Trace(Traces traces) override {
    tracing_ = traces;
    Arm(traces.syscalls ? "syscalls" : !traces.pollers.empty() ? "poller" : traces.wakeups ? "wakeups" : "no trace");
  }

  absl::Status OnInspection(const Monitor& monitor, const Changes& changes) override {
    const auto note = [&](const char* what, const Hang& hang) {
      Note(events_, absl::StrCat(what, " ", NameOf(hang.finding.kind)));
    };
    for (const Hang& hang : monitor.hangs()) {
      if (std::ranges::count(changes.hangs.appeared, hang.id) > 0) note("appeared", hang);
      if (std::ranges::count(changes.hangs.changed, hang.id) > 0) note("changed", hang);
    }
    for (const Hang& hang : changes.hangs.cleared) note("cleared", hang);
    for (const Hang& hang : changes.hangs.ended) note("ended", hang);
    for (const int pid : changes.jobs_without_progress) Note(events_, absl::StrCat("no progress ", pid));
    if (changes.report) Note(reports_, absl::StrCat("[", JobBuilder::Verdict(monitor.report()), "]"));
    return absl::OkStatus();
  }
  absl::Status Wait(Monitor& /*monitor*/, Nanos until) override {
    time_ = std::max(time_, std::min({until - kStart, limit_, JobHasEnded() ? kNever : parent_sees_end_at_}));
    return absl::OkStatus();
  }
  absl::Status OnFailure(const absl::Status& error) override {
    if (tries_again_) time_ += kSecond;
    return tries_again_ ? absl::OkStatus() : error;
  }
  bool ShouldStop() override { return time_ >= limit_; }
  bool JobHasEnded() override { return time_ >= parent_sees_end_at_; }
  bool JobHasSucceeded() override { return succeeds_ && JobHasEnded(); }

  Nanos limit_ = 0;
  bool found_ = false;
  std::map<int, scan_record> records_;
};

}  // namespace torchbpf
