// Phases, lines, wastes and comparisons, on made-up timelines of one process.
#include <gmock/gmock.h>

#include <functional>

#include "analysis/analysis.h"
#include "report/html.h"
#include "report/text.h"
#include "slow/comparison.h"
#include "slow/verdict.h"
#include "snapshot/snapshot_file.h"
#include "timeline_builder.h"

namespace torchbpf {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;

constexpr int kPid = 100;
constexpr int kSteps = 100;

Work Calling(int milliseconds, int line, const std::string& file, const std::string& function) {
  const Frame frame{.function = function, .file = "/env/site-packages/" + file, .line = 1, .python = true};
  return {TimeUse::kCompute, milliseconds, line, {frame}};
}

Work Within(const Work& outer, Work inner) {
  inner.line = outer.line;
  inner.inside.insert(inner.inside.end(), outer.inside.begin(), outer.inside.end());
  return inner;
}

Work Forward(int milliseconds) { return Calling(milliseconds, 1, "torch/nn/modules/module.py", "_call_impl"); }
Work Backward(int milliseconds) { return Calling(milliseconds, 2, "torch/autograd/__init__.py", "backward"); }
Work Save(int milliseconds) { return Calling(milliseconds, 3, "torch/serialization.py", "save"); }
Work Compile(int milliseconds) {
  return Within(Forward(0), Calling(milliseconds, 1, "torch/_dynamo/convert_frame.py", "_compile"));
}

// Each step has 10 ms of forward and 20 ms of backward, and then its `extra`.
Snapshot Training(const std::function<std::vector<Work>(int step)>& extra,
                  const std::function<void(Timeline&)>& amend = nullptr) {
  Inspection inspection{.processes = {{.pid = kPid}}, .threads = {{.pid = kPid, .tid = kPid}}};
  Timeline& timeline = inspection.timelines.emplace_back(
      Timeline{.pid = kPid, .tid = kPid, .steps = kSteps, .sample_period_ns = 10 * kMillisecond});
  for (int step = 0; step < kSteps; ++step) {
    for (const Work& work : {Forward(10), Backward(20)}) Spend(work, timeline);
    for (const Work& work : extra(step)) Spend(work, timeline);
  }
  if (amend) amend(timeline);
  const Snapshot snapshot{.threshold_ns = 10 * kSecond, .inspections = {inspection, inspection}};
  return ParseSnapshot(SerializeSnapshot(snapshot)).value_or(Snapshot());
}

auto Always(const std::vector<Work>& extra) {
  return [extra](int /*step*/) { return extra; };
}

Pace PaceOf(const Report& report) { return report.pace.value_or(Pace()); }

double ShareOf(const Report& report, Phase phase) { return PaceOf(report).phases.at(static_cast<size_t>(phase)); }

void ExpectWaste(const Report& report, const std::string& cause, int line, double share, const std::string& why) {
  ASSERT_EQ(report.findings.size(), 1);
  const Finding& finding = report.findings[0];
  EXPECT_EQ(finding.cause, cause);
  EXPECT_NEAR(finding.lost_share.value_or(0), share, 0.02);
  EXPECT_EQ(finding.culprits.at(0).location->line, line);
  EXPECT_THAT(finding.why.at(0).text, HasSubstr(why));
}

TEST(SlowWastes, AJobWithoutAFindingStillShowsItsStep) {
  const Report report = Judge(Training(Always({Calling(70, 7, "numpy/lib/stats.py", "median")})));
  EXPECT_EQ(ExitStatusOf(report), kNoFinding);
  EXPECT_NEAR(PaceOf(report).steps_per_second.value_or(0), 10, 1e-6);
  EXPECT_NEAR(ShareOf(report, Phase::kForward), 0.1, 1e-6);
  EXPECT_NEAR(ShareOf(report, Phase::kBackward), 0.2, 1e-6);
  const CostlyLine first = PaceOf(report).lines.at(0);
  EXPECT_EQ(first.location.line, 7);
  EXPECT_NEAR(first.share, 0.7, 1e-6);
  EXPECT_EQ(first.parts.at(0).inside.value_or(Frame()).function, "median");
  EXPECT_THAT(RenderText(report, {}), testing::ContainsRegex("70%  train.py:7"));
}

TEST(SlowWastes, ACallThatRunsTheModelKeepsItsOwnPhase) {
  const Report report = Judge(Training(Always({Within(Backward(0), Forward(30)), Within(Compile(0), Backward(40))})));
  EXPECT_NEAR(ShareOf(report, Phase::kBackward), 0.5, 1e-6);
  EXPECT_NEAR(ShareOf(report, Phase::kCompile), 0.4, 1e-6);
}

TEST(SlowWastes, FrequentCheckpointsAreOneCauseWhetherTheyComputeOrWait) {
  Work waits = Save(75);
  waits.use = TimeUse::kIo;
  const auto extra = [&](int step) { return step % 5 == 0 ? std::vector{Save(75), waits} : std::vector<Work>(); };
  ExpectWaste(Judge(Training(extra)), "checkpoint", 3, 0.5, "20 times in 100 steps");
}

TEST(SlowWastes, ALineThatWritesInBulkIsACheckpointWhateverItCalls) {
  const Work encodes{.milliseconds = 20, .line = 8};
  const Work writes{.milliseconds = 10, .line = 8, .writes_file = true};
  ExpectWaste(Judge(Training(Always({encodes, writes}))), "checkpoint", 8, 0.5, "100 times");
  EXPECT_THAT(Judge(Training(Always({encodes}))).findings, IsEmpty());
}

TEST(SlowWastes, ALineThatAlsoTrainsIsACheckpointOnlyWhereItWrites) {
  Work writes = Calling(30, 2, "framework/io.py", "dump");
  writes.writes_file = true;
  ExpectWaste(Judge(Training(Always({writes, Calling(40, 2, "framework/log.py", "log")}))), "checkpoint", 2, 0.3,
              "100");
}

TEST(SlowWastes, TheKernelsWorkOnAFileIsPartOfTheWaitForIt) {
  const Report report = Judge(Training(Always({{TimeUse::kIo, 20, 8}, {TimeUse::kCompute, 10, 8}}),
                                       [](Timeline& timeline) { timeline.occupations.back().handles_file = true; }));
  ASSERT_EQ(report.findings.size(), 1);
  EXPECT_NEAR(report.findings[0].lost_share.value_or(0), 0.5, 0.02);
}

TEST(SlowWastes, AWaitForACpuInACallOnAFileIsPartOfItUnlessAStrangerHasTheCpu) {
  for (const auto& [rival, lost] : {std::pair("kworker/1:1H (pid 9)", 35.0 / 65), {"miner (pid 9)", 30.0 / 65}}) {
    const auto amend = [name = rival](Timeline& timeline) {
      timeline.occupations.back().handles_file = true;
      timeline.occupations.back().rival = name;
    };
    const Report report = Judge(Training(Always({{TimeUse::kIo, 30, 8}, {TimeUse::kNoCpu, 5, 8}}), amend));
    ASSERT_EQ(report.findings.size(), 1);
    EXPECT_NEAR(report.findings[0].lost_share.value_or(0), lost, 0.02) << rival;
  }
}

TEST(SlowWastes, WhatHappensOnlyAtFirstIsNoWaste) {
  for (const Work& work : {Save(1000), Compile(1000)}) {
    const Report report = Judge(Training([&](int step) { return std::vector<Work>(step < 4 ? 1 : 0, work); }));
    EXPECT_EQ(ExitStatusOf(report), kNoFinding);
    EXPECT_EQ(std::ranges::count(report.gaps, GapCode::kSeenTooSeldom, &Gap::code), 1);
  }
}

Report CompilingInEachStep(int64_t times_of_one_function) {
  const Frame function{.function = "attend", .file = "/job/model.py", .line = 40, .python = true};
  return Judge(Training(Always({Compile(270)}), [&](Timeline& timeline) {
    timeline.recompilation = {std::make_shared<const std::vector<Frame>>(1, function), times_of_one_function,
                              times_of_one_function, "step == <7>"};
  }));
}

TEST(SlowWastes, RecompilationNamesTheFunctionAndTheGuard) {
  const Report report = CompilingInEachStep(kSteps);
  ASSERT_NO_FATAL_FAILURE(ExpectWaste(report, "compile", 1, 0.9, "attend() of model.py:40 100 times"));
  EXPECT_THAT(report.findings[0].why.at(1).text, HasSubstr("step == <7>"));
  EXPECT_THAT(RenderHtml(report, {}, "", false), HasSubstr("step == &lt;7&gt;"));
}

TEST(SlowWastes, ManyFunctionsThatAreEachCompiledOnceAreNoWaste) {
  EXPECT_THAT(CompilingInEachStep(1).findings, IsEmpty());
}

TEST(SlowWastes, AHelperThreadIsTheCulpritOnlyIfItIsOnALineOfTheUsers) {
  const auto culprit_behind = [](const std::string& file) {
    const Report report = Judge(Training(Always({{TimeUse::kIo, 70, 9}}), [&](Timeline& timeline) {
      Occupation& wait = timeline.occupations.back();
      wait.end_tid = kPid + 1;
      wait.end_stack = std::make_shared<const std::vector<Frame>>(
          1, Frame{.function = "upload", .file = file, .line = 40, .python = true});
    }));
    return report.findings.at(0).culprits.at(0).location->line;
  };
  EXPECT_EQ(culprit_behind("/job/upload.py"), 40);
  EXPECT_EQ(culprit_behind("/env/site-packages/storage/upload.py"), 9);
}

TEST(SlowWastes, NestedBackwardPassesAreCountedOnlyWhereSamplesCanTellThemApart) {
  const auto rate_with_forward_of = [](int milliseconds) {
    const Snapshot snapshot = Training(Always({Within(Backward(0), Backward(50)), Forward(milliseconds)}),
                                       [](Timeline& timeline) { timeline.steps = 7 * kSteps; });
    return PaceOf(Judge(snapshot)).steps_per_second;
  };
  EXPECT_NEAR(rate_with_forward_of(20).value_or(0), 10, 0.01);
  EXPECT_EQ(rate_with_forward_of(0), std::nullopt);
}

TEST(SlowWastes, APauseTooShortForASampleDoesNotEndANestedBackwardPass) {
  const auto nested = Within(Backward(0), Backward(20));
  const Snapshot snapshot = Training(Always({nested, Forward(1), nested, Forward(29)}),
                                     [](Timeline& timeline) { timeline.steps = 7 * kSteps; });
  EXPECT_NEAR(PaceOf(Judge(snapshot)).steps_per_second.value_or(0), 10, 0.01);
}

TEST(SlowWastes, AWaitForAThreadPoolIsLostOnlyIfThereAreMoreThreadsThanCpus) {
  const auto on = [](int cpus) {
    return Judge(Training(Always({{TimeUse::kThreadPool, 70, 9}}), [&](Timeline& timeline) {
      timeline.demand = {.cpus = cpus, .threads = 16, .processes = 1, .pools = 1, .work_ns = 3 * kSecond};
      timeline.demand->own_work_ns = 3 * kSecond;
    }));
  };
  ExpectWaste(on(2), "cpu", 9, 0.7, "16 busy threads share 2 CPUs");
  EXPECT_THAT(on(16).findings, IsEmpty());
}

TEST(SlowWastes, ASynchronisationCostsWhatTheHostDoesBeforeTheNextStep) {
  const auto preparing = [](int milliseconds) {
    return Judge(Training(Always({{TimeUse::kGpu, 45, 5}, {TimeUse::kCompute, milliseconds, 6}})));
  };
  ExpectWaste(preparing(25), "device", 5, 0.25, "nothing to do for 25");
  EXPECT_THAT(preparing(2).findings, IsEmpty());
}

TEST(SlowWastes, AComparisonKnowsALineThatAnEditHasMoved) {
  const Work logs{.milliseconds = 10, .line = 5, .source = "log(loss)"};
  Work moved = logs;
  moved.line = 6;
  const Work added{.milliseconds = 20, .line = 5, .source = "check(model)"};
  const Pace before = PaceOf(Judge(Training(Always({logs}))));
  const Comparison comparison = Compare(before, PaceOf(Judge(Training(Always({added, moved})))));
  ASSERT_EQ(comparison.lines.size(), 1);
  EXPECT_EQ(comparison.lines[0].first.location.source, "check(model)");
  EXPECT_NEAR(comparison.lines[0].second.now, 0.02, 1e-6);
  ASSERT_EQ(comparison.phases.size(), 1);
  EXPECT_EQ(comparison.phases[0].first, Phase::kOther);
  EXPECT_THAT(Compare(before, before).lines, IsEmpty());
}

}  // namespace
}  // namespace torchbpf
