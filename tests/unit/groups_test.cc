// The model of collectives, with no backend.
#include <gtest/gtest.h>

#include "absl/strings/match.h"
#include "base/rank_text.h"
#include "job_builder.h"
#include "rules/advice_text.h"

namespace torchbpf {
namespace {

// Rank r is process 100 * (r + 1).
class Groups : public testing::Test, public JobBuilder {
 protected:
  static int Pid(int rank) { return 100 * (rank + 1); }

  Groups() {
    look.groups.reserve(4);
    look.groups.push_back({.name = "0", .ranks = {0, 1, 2}});
    for (const int rank : {0, 1, 2}) {
      Runs(Pid(rank));
      look.ranks.push_back({.rank = rank, .pid = Pid(rank)});
    }
  }

  void HasIssued(int rank, int64_t count, int group = 0) { look.groups[group].members.push_back({rank, count}); }

  GroupWait& WaitsIn(int rank, const Operation& operation, Nanos age = kLong, int group = 0) {
    look.groups[group].members.push_back({.rank = rank, .issued = operation.sequence, .pending = {operation}});
    return Locks(Pid(rank), {}, age).in_group.emplace(GroupWait{group, rank, operation});
  }

  void Loses(int rank, Rank::State state) {
    look.ranks[rank].state = state;
    std::erase_if(look.threads, [&](const Thread& thread) { return thread.pid == Pid(rank); });
  }

  static Operation AllReduce(int64_t sequence, int64_t count = 8, const char* dtype = "float32") {
    return {CollectiveKind::kAllReduce, sequence, count, dtype};
  }
};

TEST_F(Groups, ARankThatHasNotArrivedIsWaitedFor) {
  WaitsIn(0, AllReduce(5));
  WaitsIn(1, AllReduce(5));
  HasIssued(2, 4);
  EXPECT_EQ(Verdict(), "stall 300 <- 100,200");
  EXPECT_EQ(Analyze(look, look, kThreshold).findings[0].summary, "2 of 3 ranks have waited 1m 0s for rank 2");
}

TEST_F(Groups, ARankThatHasFinishedABroadcastCountsWithItsRoot) {
  WaitsIn(0, {CollectiveKind::kBroadcast, 5});
  WaitsIn(1, {CollectiveKind::kBarrier, 5});
  WaitsIn(2, {CollectiveKind::kBarrier, 6});
  EXPECT_EQ(Verdict(), "mismatch 200 <- 100,300");
}

// MPI lets a rank leave a gather before the late one has entered it.
TEST_F(Groups, RanksInDifferentCallsThatAreNotCountedMayBeBehindOneThatIsElsewhere) {
  look.groups[0].uncounted = true;
  look.groups[0].exact = false;
  WaitsIn(0, {CollectiveKind::kGather, 1});
  WaitsIn(1, {CollectiveKind::kBarrier, 1});
  Loses(2, Rank::State::kUnseen);
  EXPECT_EQ(Verdict(), "");
}

TEST_F(Groups, TheChainGoesOnFromTheThreadThatIssues) {
  WaitsIn(0, AllReduce(5));
  WaitsIn(1, AllReduce(5));
  HasIssued(2, 4);
  look.groups[0].members.back().issuer_tid = 301;
  Runs(301);
  EXPECT_EQ(Verdict(), "stall 301 <- 100,200");
}

TEST_F(Groups, EqualCountersDoNotMeanAgreement) {
  WaitsIn(0, AllReduce(5), kShort);
  WaitsIn(1, AllReduce(5), kShort);
  WaitsIn(2, AllReduce(5), kShort);
  EXPECT_EQ(Verdict(), "");
  for (const Operation& other : {Operation{CollectiveKind::kBarrier, 5}, AllReduce(5, 9), AllReduce(5, 8, "int32")}) {
    look.groups[0].members[1].pending = {other};
    EXPECT_EQ(Verdict(), "mismatch 200 <- 100,300");
  }
}

TEST_F(Groups, ATieBlamesAll) {
  for (const int rank : {0, 1, 2}) WaitsIn(rank, AllReduce(5, rank + 1));
  EXPECT_EQ(Verdict(), "mismatch 100,200,300");
}

TEST_F(Groups, ARankThatIsAheadIsAMismatchOnlyPastTheThresholdAndOnASoundNetwork) {
  WaitsIn(0, AllReduce(5), kShort);
  WaitsIn(1, AllReduce(5), kShort);
  GroupWait& ahead = WaitsIn(2, AllReduce(6), kShort);
  EXPECT_EQ(Verdict(), "");
  for (Thread& thread : look.threads) thread.wait->age_ns = kLong;
  EXPECT_EQ(Verdict(), "mismatch 300 <- 100,200");
  ahead.undelivered = true;
  EXPECT_EQ(Verdict(), "stall  <- 100,200,300");
}

TEST_F(Groups, CallsThatAgreeLeaveTheNetworkUnlessARankIsStopped) {
  for (const int rank : {0, 1, 2}) WaitsIn(rank, AllReduce(5));
  EXPECT_EQ(Analyze(look, look, kThreshold).findings.at(0).cause, "network");
  Runs(300).wait.reset();
  Runs(300).state = ThreadState::kStopped;
  EXPECT_EQ(Verdict(), "stall 300 <- 100,200");
}

TEST_F(Groups, ARankThatIsGoneAbandonsTheRestAndOneUnseenBlamesNoOne) {
  WaitsIn(0, AllReduce(5));
  WaitsIn(1, AllReduce(5));
  Loses(2, Rank::State::kGone);
  EXPECT_EQ(Verdict(), "abandoned 300 <- 100,200");
  Loses(2, Rank::State::kUnseen);
  EXPECT_EQ(Verdict(), "");
}

TEST_F(Groups, ARankThatCameLaterAlsoWaitsForOneThatIsGone) {
  WaitsIn(0, AllReduce(5));
  WaitsIn(1, AllReduce(5), kShort);
  Loses(2, Rank::State::kGone);
  EXPECT_EQ(Verdict(), "abandoned 300 <- 100,200");
}

TEST_F(Groups, TwoGroupsInOppositeOrderDeadlock) {
  look.groups.push_back({.name = "1", .ranks = {0, 1}});
  WaitsIn(0, AllReduce(5), 0);
  HasIssued(1, 4);
  HasIssued(2, 4);
  WaitsIn(1, AllReduce(1), 0, 1);
  HasIssued(0, 0, 1);
  EXPECT_EQ(Verdict(), "deadlock 100,200");
}

// Rank 0 is in a broadcast, and the others are in an all-reduce.
class PartedRanks : public Groups {
 protected:
  PartedRanks() {
    WaitsIn(0, {CollectiveKind::kBroadcast, 5});
    WaitsIn(1, AllReduce(5));
    WaitsIn(2, AllReduce(5));
  }

  static Branch Took(int line, const char* source, int next_line = -1, const char* function = "main") {
    return {"/job/train.py", function, line, next_line >= 0 ? next_line : line + 1, source};
  }

  // Each rank has the file in a folder of its own.
  void Stands(int rank, int line, std::vector<Branch> branches) {
    const std::string file = absl::StrCat("/host", rank, "/train.py");
    for (Branch& branch : branches) branch.file = file;
    Runs(Pid(rank)).branches = std::move(branches);
    Runs(Pid(rank)).stack = std::make_shared<const std::vector<Frame>>(
        std::vector<Frame>{{.function = "main", .file = file, .line = line, .python = true, .user = true}});
  }

  // What the advice gives as the reason.
  std::string Reason() const {
    const std::string advice = Worded(Analyze(look, look, kThreshold).findings.at(0).advice).at(0);
    const std::string lead = "because of ";
    if (!absl::StrContains(advice, lead)) return "";
    const size_t start = advice.find(lead) + lead.size();
    return advice.substr(start, advice.find(". Make it") - start);
  }

  std::string Reason(const std::vector<Branch>& odd, int line, const std::vector<Branch>& others) {
    Stands(0, 20, odd);
    for (const int rank : {1, 2}) Stands(rank, line, others);
    return Reason();
  }

  const Branch loop_ = Took(2, "for batch in batches:");
  const Branch lora_ = Took(10, "if lora_rank > 0:");
  const Branch nan_ = Took(12, "if loss != loss:");
};

TEST_F(PartedRanks, NameTheTestThatOnlyOneSideIsUnder) {
  EXPECT_EQ(Reason({nan_, lora_}, 30, {lora_}), "`if loss != loss:`");
  EXPECT_EQ(Reason({}, 14, {nan_}), "`if loss != loss:`");
  EXPECT_EQ(Reason({nan_, loop_}, 5, {loop_}), "`if loss != loss:`");
}

TEST_F(PartedRanks, NameATestThatTheyLeftByDifferentWaysWhateverLiesInsideIt) {
  EXPECT_EQ(Reason({nan_, lora_}, 30, {Took(10, "if lora_rank > 0:", 30)}), "`if lora_rank > 0:`");
  look.groups[0].members[0].pending = {AllReduce(5, 9)};
  look.resources[0].in_group->operation = AllReduce(5, 9);
  EXPECT_EQ(Reason(), "");
}

TEST_F(PartedRanks, SaySoIfAnotherTestMayBeTheOne) {
  EXPECT_EQ(Reason({nan_, lora_}, 30, {}), "`if loss != loss:` or another branch on the way to it");
  EXPECT_EQ(Reason({Took(40, "if first:", 41, "callback")}, 30, {}), "`if first:` or another branch on the way to it");
}

TEST_F(PartedRanks, NameNoTestWithoutEvidence) {
  EXPECT_EQ(Reason({lora_}, 30, {lora_}), "") << "all are under it";
  EXPECT_EQ(Reason({lora_}, 5, {}), "") << "the others have yet to come to it";
  EXPECT_EQ(Reason({lora_}, 30, {Took(25, "if rank != 0:")}), "") << "either side may have skipped a call";
  EXPECT_EQ(Reason({lora_, loop_}, 30, {}), "") << "it may have more batches";
}

TEST_F(PartedRanks, NameTheOnlyTestByItsPlaceIfItsLineCannotBeRead) {
  EXPECT_EQ(Reason({Took(10, "")}, 30, {}), "`train.py:10`");
  EXPECT_EQ(Reason({Took(10, "")}, 5, {}), "") << "the others have yet to come to it";
  EXPECT_EQ(Reason({Took(12, ""), Took(10, "")}, 30, {}), "") << "the outer one may be a loop";
}

TEST_F(PartedRanks, NameNoTestIfTheOthersAreUnreadOrDisagree) {
  Stands(0, 20, {nan_, lora_});
  EXPECT_EQ(Reason(), "");
  Stands(1, 30, {lora_});
  EXPECT_EQ(Reason(), "`if loss != loss:`");
  Stands(2, 30, {Took(10, "if lora_rank > 0:", 30)});
  EXPECT_EQ(Reason(), "");
}

TEST(Ranks, FoldIntoRanges) {
  EXPECT_EQ(FormatRanks({2}), "rank 2");
  EXPECT_EQ(FormatRanks({3, 0, 1}), "ranks 0,1,3");
  EXPECT_EQ(FormatRanks({0, 1, 2, 3, 4, 5, 7}), "ranks 0-5,7");
}

}  // namespace
}  // namespace torchbpf
