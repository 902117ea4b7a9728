// Adds a runtime, and runs it on a made-up machine: two threads that each wait at a turnstile which the other is in.
#include <gmock/gmock.h>
#include <sys/syscall.h>

#include "../replay/codec.h"
#include "../replay/recorded_target.h"
#include "analysis/analysis.h"
#include "capture/inspection_reader.h"
#include "toy/toy_runtime.h"

namespace torchbpf {
namespace {

using replay::Encode;

constexpr Address kCode = 0x10000;
constexpr Address kTurnstiles = 0x20000;
constexpr uint64_t kEnter = 0x100;

ThreadFacts Waiter(int tid, Address turnstile) {
  ThreadFacts thread{.pid = 10,
                     .tid = tid,
                     .local_pid = 10,
                     .local_tid = tid,
                     .state = ThreadState::kSleeping,
                     .start_ns = 1,
                     .asleep_ns = 5 * kSecond,
                     .syscall = SYS_futex};
  thread.registers.value[REG_IP] = kCode + kEnter;
  thread.registers.value[REG_FIRST_ARGUMENT] = turnstile;
  return thread;
}

replay::Recording Machine() {
  replay::Recording machine;
  auto& answers = machine.answers;
  for (const int inspection : {1, 2}) {
    const std::string now = absl::StrCat("look ", inspection, ": ");
    answers[now + "MonotonicTime"] = Encode((10 + inspection) * kSecond);
    answers[now + "ListThreads"] =
        Encode(std::optional(std::vector{Waiter(10, kTurnstiles), Waiter(11, kTurnstiles + 8)}));
    answers[now + "ReadMappings 10"] = Encode(std::optional(std::vector<Mapping>{
        {.start = kCode, .end = kCode + 4096, .inode = 1, .executable = true, .path = "/lib/libtoy.so"}}));
    machine.memory[{inspection, 10}][kTurnstiles] = Encode(toy::Turnstile{0, 11}) + Encode(toy::Turnstile{0, 10});
  }
  answers["file 0:1"] = Encode(true);
  answers["file 0:1: AddressOf 0"] = Encode(std::optional<uint64_t>(0));
  answers["file 0:1: Find toy_enter"] = answers[absl::StrCat("file 0:1: FunctionAt ", kEnter)] =
      Encode(std::optional(Symbol{"toy_enter", kEnter, 16}));
  answers["TakeEvents 2"] = Encode(Events{.records = {{"toy_enter", 10, 11, Encode(uint32_t{7})}}});
  return machine;
}

std::vector<Runtime> WithToy() {
  std::vector<Runtime> runtimes = AllRuntimes();
  runtimes.push_back(toy::ToyRuntime());
  return runtimes;
}

std::vector<Finding> FindingsWith(std::vector<Runtime> runtimes) {
  replay::Recording machine = Machine();
  return Analyze(replay::TakeInspections(
                     machine, nullptr, [] {}, std::move(runtimes))
                     .value(),
                 kSecond)
      .findings;
}

TEST(NewRuntime, WithoutItTheWaitsAreBareFutexes) { EXPECT_THAT(FindingsWith(AllRuntimes()), testing::IsEmpty()); }

TEST(NewRuntime, ItsLayerBeatsTheCLibraryAndItsProbesRecordsReachIt) {
  const std::vector<Finding> findings = FindingsWith(WithToy());
  ASSERT_EQ(findings.size(), 1U);
  EXPECT_EQ(findings[0].kind, FindingKind::kDeadlock);
  ASSERT_EQ(findings[0].culprits.size(), 2U);
  EXPECT_EQ(findings[0].culprits[0].waits_for, "the turnstile, with ticket 7");
}

TEST(InspectionBudget, WhatAJobHasNoTimeOrRoomForIsAGap) {
  const auto clock = [now = Nanos{0}]() mutable { return now += kSecond; };
  for (const auto& [limits, waits] :
       {std::pair(InspectionLimits{.time = 0, .cpu_clock = clock}, 1), {InspectionLimits{.threads = 1}, 0}}) {
    replay::Recording machine = Machine();
    const std::unique_ptr<Target> target = replay::MakeRecordedTarget(machine, nullptr);
    InspectionReader reader(*target, WithToy());
    reader.SetLimits(limits);
    const Inspection inspection = reader.Read().value();
    EXPECT_EQ(inspection.threads.size(), 2U);
    EXPECT_EQ(std::ranges::count_if(inspection.threads, [](const Thread& thread) { return thread.wait.has_value(); }),
              waits);
    ASSERT_EQ(inspection.gaps.size(), 1U);
    EXPECT_TRUE(inspection.gaps[0].code == GapCode::kInspectionCutShort && inspection.gaps[0].could_hide_finding);
  }
}

TEST(NewRuntime, ItsProbeIsPlanned) {
  replay::Recording machine = Machine();
  const std::unique_ptr<Target> target = replay::MakeRecordedTarget(machine, nullptr);
  InspectionReader reader(*target, WithToy());
  ASSERT_TRUE(reader.Read().ok());
  const std::vector<ProbeSite> sites = reader.ProbeSites();
  ASSERT_EQ(sites.size(), 1U);
  EXPECT_EQ(sites[0].probe, "toy_enter");
  EXPECT_EQ(sites[0].address + sites[0].bias, kCode + kEnter);
}

}  // namespace
}  // namespace torchbpf
