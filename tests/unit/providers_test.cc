// The join of what waiters need with what threads provide.
#include "analysis/providers.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "cluster/merge.h"
#include "job_builder.h"
#include "snapshot/snapshot_file.h"
#include "snapshot/subset.h"

namespace torchbpf {
namespace {

Key Anywhere(std::string name) { return {std::move(name), true}; }

struct KeyedJob : JobBuilder {
  Resource& Needs(int tid, std::vector<Key> keys, Nanos age = kLong) {
    Resource& resource = Locks(tid, {}, age);
    resource.needs = std::move(keys);
    return resource;
  }

  void Provides(int tid, Key key, Evidence evidence = Evidence::kStrong) {
    Runs(tid).provides.push_back({std::move(key), evidence});
  }

  // As capture leaves a call whose callee is not on its host.
  void Calls(int tid, const std::string& name) {
    Resource& resource = Waits(tid, {{.kind = Party::Kind::kOutside}});
    resource.kind = WaitKind::kRemoteCall;
    resource.needs = {Anywhere(name)};
    inspection.gaps.push_back({GapCode::kRemoteCallUnseen, "unseen", PidOf(tid)});
  }

  Process& ProcessOf(int pid) { return *std::ranges::find(inspection.processes, pid, &Process::pid); }

  Resource Joined(int tid) {
    Inspection joined = inspection;
    JoinProviders(joined);
    return joined.resources[Runs(tid).wait->resource];
  }

  Snapshot On(const std::string& host) const {
    return ParseSnapshot(SerializeSnapshot({host, 0, kThreshold, {inspection, inspection}})).value();
  }
};

// Such as "stall b <- a; a:remote_call_unseen".
std::string VerdictOnHosts(const KeyedJob& a, const KeyedJob& b) {
  const Report report = Analyze(Merge({a.On("a"), b.On("b")}, kThreshold), kThreshold);
  const auto hosts = [](const std::vector<Entry>& entries) {
    std::multiset<std::string> names;
    for (const Entry& entry : entries) names.insert(entry.host);
    return absl::StrJoin(names, ",");
  };
  std::vector<std::string> parts;
  parts.reserve(report.findings.size() + report.gaps.size());
  for (const Finding& finding : report.findings) {
    parts.push_back(absl::StrCat(NameOf(finding.kind), " ", hosts(finding.culprits), " <- ", hosts(finding.waiters)));
  }
  for (const Gap& gap : report.gaps) parts.push_back(absl::StrCat(gap.host, ":", gap.code.name()));
  return absl::StrJoin(parts, "; ");
}

TEST(Providers, ReplaceWhatWasCapturedForWantOfThem) {
  KeyedJob job;
  Resource& resource = job.Needs(100, {{"one"}, {"two"}});
  resource.parties = {ByThread(103)};
  resource.evidence = Evidence::kGuess;
  resource.advice = {"future_has_no_pool"};
  job.Provides(103, {"other"});
  EXPECT_THAT(job.Joined(100).parties, testing::ElementsAre(ByThread(103)));
  EXPECT_EQ(job.Joined(100).advice.code, "future_has_no_pool");

  job.Provides(101, {"one"}, Evidence::kProven);
  job.Provides(101, {"two"}, Evidence::kProven);
  job.Provides(102, {"two"}, Evidence::kWeak);
  EXPECT_THAT(job.Joined(100).parties, testing::ElementsAre(ByThread(101), ByThread(102)));
  EXPECT_EQ(job.Joined(100).evidence, Evidence::kWeak);
  EXPECT_TRUE(job.Joined(100).advice.empty());
}

TEST(Providers, IncludeTheWaiterOnlyOnStrongEvidence) {
  KeyedJob job;
  job.Needs(100, {{"task"}}, kShort);
  job.Provides(100, {"task"}, Evidence::kWeak);
  EXPECT_THAT(job.Joined(100).parties, testing::IsEmpty());
  EXPECT_EQ(job.Verdict(), "");
  job.Provides(100, {"task"});
  EXPECT_EQ(job.Verdict(), "deadlock 100");
}

TEST(Providers, AreTheThreadsOfABusyServerOnlyIfNoneRunsTheCall) {
  KeyedJob job;
  job.Needs(100, {{"call"}, {"pool:server"}}).needs_all = true;
  for (const int tid : {100, 101}) job.Provides(tid, {"pool:server"}, Evidence::kWeak);
  const Resource queued = job.Joined(100);
  EXPECT_THAT(queued.parties, testing::ElementsAre(ByThread(100), ByThread(101)));
  EXPECT_EQ(queued.what, "a thing, which is queued behind other calls");
  EXPECT_EQ(queued.advice.code, "rpc_pool_exhausted");
  EXPECT_FALSE(queued.needs_all);

  job.Provides(101, {"call"});
  EXPECT_THAT(job.Joined(100).parties, testing::ElementsAre(ByThread(101)));
  EXPECT_EQ(job.Joined(100).what, "a thing");
}

TEST(Providers, AreOfTheWaitersJobUnlessTheKeyHoldsOnAnyHost) {
  KeyedJob job;
  job.Needs(100, {{"task"}});
  job.Provides(200, {"task"});
  EXPECT_EQ(job.Verdict(), "stall 100");
  job.ProcessOf(200).parent_pid = 100;
  EXPECT_EQ(job.Verdict(), "stall 200 <- 100");

  KeyedJob apart;
  apart.Needs(100, {Anywhere("task")});
  apart.Provides(200, Anywhere("task"));
  EXPECT_EQ(apart.Verdict(), "stall 200 <- 100");
}

TEST(Providers, OfARulesKeyAreInTheWaitersJobOrElseOnAnotherHost) {
  const Key key = Anywhere("rule:tasks:1");
  KeyedJob a;
  KeyedJob b;
  a.Needs(100, {key});
  a.Provides(200, key);
  EXPECT_EQ(a.Verdict(), "stall 100");
  b.Provides(100, key);
  EXPECT_EQ(VerdictOnHosts(a, b), "stall b <- a");
  a.Provides(101, key);
  EXPECT_EQ(a.Verdict(), "stall 101 <- 100");
  EXPECT_EQ(VerdictOnHosts(a, b), "stall a <- a");
}

TEST(Providers, AreNeverAnotherUsers) {
  KeyedJob job;
  job.Needs(100, {{"task"}, Anywhere("task")});
  job.Provides(200, {"task"});
  job.Provides(200, Anywhere("task"));
  job.ProcessOf(100).uid = 1000;
  job.ProcessOf(200).uid = 1001;
  job.ProcessOf(200).parent_pid = 100;
  EXPECT_EQ(job.Verdict(), "stall 100");

  // Nor can a stranger name one by waiting for the same thing.
  job.Provides(101, {"task"});
  job.Runs(201).wait = job.Runs(100).wait;
  EXPECT_THAT(job.Joined(100).parties, testing::IsEmpty());
}

TEST(Providers, AreBoundedForEachUser) {
  constexpr int kThreads = 1000;
  Inspection inspection{.processes = {{.pid = 1, .uid = 1000}, {.pid = 2, .uid = 1001}}};
  for (int index = 0; index <= kThreads; ++index) {
    inspection.resources.push_back({.needs = {{"task"}}});
    inspection.threads.push_back(
        {.pid = index < kThreads ? 1 : 2, .tid = 10 + index, .wait = Wait{index}, .provides = {{{"task"}}}});
  }
  JoinProviders(inspection);
  size_t links = 0;
  for (const Resource& resource : inspection.resources) links += resource.parties.size();
  EXPECT_LT(links, 100 * kThreads);
  EXPECT_EQ(inspection.resources[kThreads - 1].parties.at(0).kind, Party::Kind::kOutside);
  EXPECT_EQ(inspection.resources[kThreads].parties.at(0).tid, 10 + kThreads);
  ASSERT_EQ(inspection.gaps.size(), 1);
  EXPECT_EQ(inspection.gaps[0].pid, 1);
  EXPECT_TRUE(inspection.gaps[0].could_hide_finding);
}

TEST(Providers, OnAnotherHostEndTheChainAndCloseTheGap) {
  KeyedJob a;
  KeyedJob b;
  a.Calls(100, "task");
  b.Runs(100);
  EXPECT_EQ(VerdictOnHosts(a, b), "a:remote_call_unseen");
  b.Provides(100, Anywhere("task"));
  EXPECT_EQ(VerdictOnHosts(a, b), "stall b <- a");
  b.Calls(100, "unseen");
  EXPECT_THAT(VerdictOnHosts(a, b),
              testing::AllOf(testing::HasSubstr("b:remote"), Not(testing::HasSubstr("a:remote"))));
  a.Provides(100, Anywhere("unseen"));
  EXPECT_EQ(VerdictOnHosts(a, b), "deadlock a,b <- ");
}

TEST(Providers, OnAnotherHostThatMoveAreNoFinding) {
  KeyedJob a;
  KeyedJob b;
  a.Calls(100, "task");
  b.Provides(100, Anywhere("task"));
  b.Runs(100).quiet_ns = 0;
  b.Runs(100).moved = true;
  EXPECT_EQ(VerdictOnHosts(a, b), "");
  a.Calls(101, "unseen");
  a.inspection.gaps.pop_back();
  EXPECT_EQ(VerdictOnHosts(a, b), "a:remote_call_unseen");
}

TEST(Providers, OfAKeyThatHoldsOnOneHostStayThere) {
  KeyedJob a;
  KeyedJob b;
  a.Needs(100, {{"task"}});
  b.Provides(100, {"task"});
  a.inspection.ranks = {{StoreId::Tcp("master", 29500), 0, Rank::State::kLive, 100}};
  b.inspection.ranks = {{StoreId::Tcp("master", 29500), 1, Rank::State::kLive, 100}};
  a.inspection.groups = {{.job = a.inspection.ranks[0].job, .name = "0", .ranks = {0, 1}, .members = {{0}}}};
  b.inspection.groups = {{.job = b.inspection.ranks[0].job, .name = "0", .ranks = {0, 1}, .members = {{1}}}};
  EXPECT_EQ(VerdictOnHosts(a, b), "stall a <- ");
  a.Provides(101, {"task"});
  EXPECT_EQ(VerdictOnHosts(a, b), "stall a <- a");
}

TEST(Providers, ThatASubsetLeavesOutMayStillEndTheWait) {
  KeyedJob job;
  job.Needs(100, {Anywhere("task")}, kShort);
  job.Locks(101, {ByThread(100)}, kShort);
  job.Provides(101, Anywhere("task"));
  job.Provides(200, Anywhere("task"));
  const auto verdict_on_part = [&] {
    const Inspection part = Subset(job.inspection, {100});
    return JobBuilder::Verdict(Analyze(part, part, kThreshold));
  };
  EXPECT_EQ(verdict_on_part(), "");
  job.ProcessOf(200).uid = 1001;
  EXPECT_EQ(verdict_on_part(), "deadlock 100,101");
}

TEST(Providers, LeaveNoKeyOfAnotherUserInASubset) {
  KeyedJob job;
  job.Needs(200, {Anywhere("secret")});
  job.Provides(200, Anywhere("secret too"));
  job.Runs(100).wait = job.Runs(200).wait;
  job.ProcessOf(200).uid = 1001;
  EXPECT_THAT(SerializeSnapshot(job.On("a")), testing::HasSubstr("secret"));
  EXPECT_THAT(SerializeSnapshot(Subset(job.On("a"), {100})), Not(testing::HasSubstr("secret")));
}

}  // namespace
}  // namespace torchbpf
