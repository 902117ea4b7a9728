// Whose code and whose thread it is, as the analysis decides it from saved facts.
#include "rules/user_code.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>

#include "base/files.h"
#include "job_builder.h"
#include "snapshot/snapshot_file.h"

namespace torchbpf {
namespace {

constexpr const char* kPackage = "/env/lib/python3.11/site-packages/trainer";

Snapshot Load(const std::string& path) { return ParseSnapshot(ReadFile(path, kMaxSnapshotSize).value()).value(); }

Frame Python(const std::string& file) { return {.function = "run", .file = file, .line = 3, .python = true}; }

Stack StackOf(std::vector<Frame> frames) { return std::make_shared<const std::vector<Frame>>(std::move(frames)); }

TEST(UserCodeRules, AListedPathCoversItselfAndWhatIsUnderIt) {
  const UserCode listed{{std::string(kPackage) + "/", "/usr/lib/libmine.so", ""}};
  EXPECT_TRUE(IsUserSource(absl::StrCat(kPackage, "/loop.py"), listed));
  EXPECT_FALSE(IsUserSource(absl::StrCat(kPackage, "/loop.py"), {}));
  EXPECT_FALSE(IsUserSource(absl::StrCat(kPackage, "_utils/loop.py"), listed));
  EXPECT_TRUE(IsUserBinary("/usr/lib/libmine.so", listed));
  EXPECT_FALSE(IsUserBinary("/usr/lib/libmine.so.2", listed));
}

TEST(UserCodeRules, TheScriptThatMultiprocessingStartsWithIsNotTheUsers) {
  std::vector<Frame> spawned = {Python("/usr/lib/python3.11/multiprocessing/spawn.py"), Python("<string>"), {}};
  spawned[0].function = "spawn_main";
  spawned[1].function = "<module>";
  Classifier().MarkUserFrames(spawned);
  EXPECT_FALSE(spawned[1].user);
  std::vector<Frame> typed = {Python("/usr/lib/python3.11/threading.py"), Python("<string>"), {}};
  Classifier().MarkUserFrames(typed);
  EXPECT_TRUE(typed[1].user);
}

TEST(UserCodeRules, NorAreGeneratedCodeAndFramesFromBeforeAFork) {
  std::vector<Frame> stack = {Python("<string>"), Python("/tmp/torchinductor_me/ab/cabc.py"), Python("/job/train.py"),
                              Python("/usr/lib/python3.11/multiprocessing/process.py"), Python("/job/train.py")};
  stack[3].function = "_bootstrap";
  Classifier().MarkUserFrames(stack);
  for (size_t index = 0; index < stack.size(); ++index) EXPECT_EQ(stack[index].user, index == 2) << index;
}

TEST(UserCodeRules, OnlyAWholeStackMakesALibraryThread) {
  JobBuilder job;
  for (const int tid : {100, 101, 102}) {
    job.Runs(tid).stack = StackOf({Python(absl::StrCat(kPackage, "/loop.py"))});
    job.Runs(tid).whole_stack = tid != 102;
  }
  Classifier().Classify(job.inspection);
  EXPECT_FALSE(job.Runs(100).library_thread);
  EXPECT_TRUE(job.Runs(101).library_thread);
  EXPECT_FALSE(job.Runs(102).library_thread);
}

TEST(UserCodeRules, TheKindSaysWhetherAWaitHasToEnd) {
  JobBuilder job;
  job.Runs(101);
  Resource& awaited = job.Waits(100, {ByThread(101)});
  EXPECT_EQ(job.Verdict(), "");
  awaited.kind = WaitKind::kMutex;
  EXPECT_EQ(job.Verdict(), "stall 101 <- 100");
}

// A pip-installed trainer's thread waits for a signal from one that has exited.
TEST(UserCodeRules, AnotherRuleGivesASavedSnapshotAnotherVerdict) {
  JobBuilder job;
  job.Runs(100);
  job.Waits(101, {ByGone(102)}).kind = WaitKind::kCondition;
  Thread& waiter = job.Runs(101);
  waiter.stack = StackOf({Python("/usr/lib/python3.11/threading.py"), Python(absl::StrCat(kPackage, "/loop.py"))});
  waiter.library_thread = waiter.wait->idle = true;
  const Snapshot saved =
      ParseSnapshot(SerializeSnapshot({.threshold_ns = kThreshold, .inspections = {job.inspection, job.inspection}}))
          .value();
  EXPECT_EQ(JobBuilder::Verdict(Analyze(saved, kThreshold)), "");
  const Report report = Analyze(saved, kThreshold, {{kPackage}});
  ASSERT_EQ(JobBuilder::Verdict(report), "abandoned 102 <- 101");
  EXPECT_EQ(report.findings[0].waiters[0].location->file, absl::StrCat(kPackage, "/loop.py"));
}

// A rule that is changed on purpose fails this, and the differences are then to be reviewed.
TEST(UserCodeRules, AgreeWithWhatTheFirstReleaseSaved) {
  int threads = 0;
  for (const auto& entry : std::filesystem::directory_iterator(TEST_DATA "/v1")) {
    if (entry.path().extension() != ".json") continue;
    const Inspection saved = Load(entry.path()).inspections.back();
    Inspection inspection = saved;
    Classifier().Classify(inspection);
    for (size_t index = 0; index < inspection.threads.size(); ++index, ++threads) {
      const Thread& was = saved.threads[index];
      const Thread& is = inspection.threads[index];
      // That release took the frames from before a fork for the user's.
      const auto own_end = std::ranges::find_if(*is.stack, StartsProcess);
      const auto alike = [](const Frame& one, const Frame& other) { return one.user == other.user; };
      EXPECT_TRUE(std::equal(is.stack->begin(), own_end, was.stack->begin(), alike) &&
                  is.library_thread == was.library_thread &&
                  (!is.wait || (is.wait->idle == was.wait->idle && is.wait->must_end == was.wait->must_end)))
          << entry.path() << ", thread " << is.tid;
    }
  }
  EXPECT_GT(threads, 100);
}

}  // namespace
}  // namespace torchbpf
