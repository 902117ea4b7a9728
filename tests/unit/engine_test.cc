// The library, as a program that includes nothing else of torchbpf would use it.
#include "torchbpf/engine.h"

#include <gmock/gmock.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>

namespace torchbpf::engine {
namespace {

TEST(Engine, LoadsMergesAndJudgesTheFilesOfSeveralHosts) {
  const absl::StatusOr<Snapshot> snapshot = LoadSnapshots({TEST_DATA "/hosts/mismatch"});
  ASSERT_TRUE(snapshot.ok()) << snapshot.status();
  const Report report = engine::Judge(*snapshot);
  EXPECT_EQ(report.hosts.size(), 3);
  ASSERT_EQ(report.findings.size(), 1);
  EXPECT_EQ(report.findings[0].kind, FindingKind::kMismatch);
  EXPECT_THAT(ToJson(report, false, std::vector{7}), testing::HasSubstr(R"("id":"f7","kind":"mismatch")"));
  EXPECT_FALSE(LoadSnapshots({TEST_DATA "/no such file"}).ok());
}

// A child that locks one mutex twice. It may be read without privileges.
class EngineOnAChild : public testing::Test {
 protected:
  EngineOnAChild() {
    if (pid_ != 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_PTRACER, getppid());
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    while (true) pthread_mutex_lock(&mutex);
  }
  ~EngineOnAChild() override {
    if (pid_ < 0) return;
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }
  void SetUp() override { ASSERT_GT(pid_, 0); }

  JobOptions Job() const { return {.pids = {pid_}, .socket = "", .ask_daemon = false}; }

  const int pid_ = fork();
};

TEST_F(EngineOnAChild, FollowsAHangToItsEndAndPrintsNothing) {
  std::vector<int> ids;
  std::vector<FindingKind> kinds;
  FollowHooks hooks;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  hooks.should_stop = [&] { return std::chrono::steady_clock::now() > deadline; };
  hooks.on_change = [&](const Change& change) {
    ids.insert(ids.end(), change.finding_ids.begin(), change.finding_ids.end());
    if (change.has_new_hang) {
      kinds.push_back(change.report.findings.at(0).kind);
      kill(pid_, SIGKILL);
    }
    return absl::OkStatus();
  };
  testing::internal::CaptureStdout();
  testing::internal::CaptureStderr();
  const absl::StatusOr<Followed> followed = Follow(Job(), hooks);
  EXPECT_EQ(testing::internal::GetCapturedStdout() + testing::internal::GetCapturedStderr(), "");
  ASSERT_TRUE(followed.ok()) << followed.status();
  EXPECT_TRUE(followed->job_ended);
  EXPECT_THAT(kinds, testing::ElementsAre(FindingKind::kDeadlock));
  EXPECT_THAT(ids, testing::ElementsAre(1, 1));
}

TEST_F(EngineOnAChild, StopsWhenItsCallerSaysSo) {
  const absl::StatusOr<Snapshot> snapshot = Observe(Job(), {.should_stop = [] { return true; }});
  ASSERT_TRUE(snapshot.ok()) << snapshot.status();
  const Report report = engine::Judge(*snapshot);
  EXPECT_EQ(report.thread_count, 1);
  EXPECT_THAT(report.gaps, testing::Contains(testing::Field(&Gap::code, GapCode::kInterrupted)));
}

}  // namespace
}  // namespace torchbpf::engine
