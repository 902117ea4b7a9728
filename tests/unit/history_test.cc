// The history of a group: how it is lined up, which calls it names, and what a finding says of it.
#include "analysis/history.h"

#include <gtest/gtest.h>

#include "analysis/mismatches.h"
#include "base/rank_text.h"
#include "job_builder.h"
#include "rules/calls.h"
#include "runtimes/gloo/recorded_history.h"

namespace torchbpf {
namespace {

Operation SumAt(int line, int64_t count = 8) {
  return {.kind = CollectiveKind::kAllReduce,
          .count = count,
          .dtype = "float32",
          .site = line != 0 ? absl::StrCat("train.py:", line) : ""};
}

Operation BarrierAt(int line) { return {.kind = CollectiveKind::kBarrier, .site = absl::StrCat("train.py:", line)}; }

std::vector<Frame> CalledThrough(const std::vector<std::string>& functions) {
  std::vector<Frame> frames;
  frames.reserve(functions.size() + 1);
  for (const std::string& function : functions) {
    frames.push_back({.function = function,
                      .file = "/venv/lib/python3.12/site-packages/torch/distributed/distributed_c10d.py",
                      .line = 4000,
                      .python = true});
  }
  frames.push_back({.function = "main", .file = "/home/ada/train.py", .line = 34, .python = true});
  Classifier().MarkUserFrames(frames);
  return frames;
}

// Rank r is process 100 * (r + 1).
class GroupHistory : public testing::Test, public JobBuilder {
 protected:
  GroupHistory() { inspection.groups.push_back({.name = "0"}); }

  // Adds a rank whose record begins at `first`, and which waits in `pending` after that.
  void Issues(std::vector<Operation> recent, std::optional<Operation> pending, int64_t first = 1) {
    Group& group = inspection.groups[0];
    const int rank = static_cast<int>(group.members.size());
    const int pid = 100 * (rank + 1);
    std::vector<int> ranks(group.ranks.begin(), group.ranks.end());
    ranks.push_back(rank);
    group.ranks = std::move(ranks);
    inspection.ranks.push_back({.rank = rank, .pid = pid});
    InUserCode(Runs(pid));
    Member member{.rank = rank, .issued = first - 1};
    for (Operation& operation : recent) operation.sequence = ++member.issued;
    member.recent = std::move(recent);
    if (pending) {
      pending->sequence = ++member.issued;
      member.pending = {*pending};
      Resource& resource = Locks(pid, {});
      resource.what = OperationName(*pending) + " on group 0";
      resource.in_group = GroupWait{0, rank, *pending};
    }
    group.members.push_back(std::move(member));
  }

  void IsIn(int pid, const std::vector<std::string>& functions) {
    Runs(pid).stack = std::make_shared<const std::vector<Frame>>(CalledThrough(functions));
  }

  std::vector<Reason> Reasons() const {
    const LinkedInspection linked(inspection);
    const InspectionIndex job(linked, linked, kThreshold);
    return HistoryReasons(job, {.evidence = job.ThreadsWhere([&](int index) { return job.WaitsInGroup(index); })});
  }

  std::string Told() const { return absl::StrJoin(TextsOf(Reasons()), "\n"); }
};

TEST_F(GroupHistory, RanksThatAgreeUntilTheyWaitGetBothCalls) {
  Issues(std::vector(24, SumAt(34)), SumAt(34, 17));
  Issues(std::vector(24, SumAt(34)), BarrierAt(36));
  EXPECT_EQ(Told(),
            "All ranks issued the same 24 collectives on group 0. #25 is all_reduce (float32 x 17) from train.py:34 on "
            "rank 0, and barrier from train.py:36 on rank 1");
}

TEST_F(GroupHistory, OnlyWhatWasComparedIsCalledTheSame) {
  Issues(std::vector(4, SumAt(34)), SumAt(34), 21);
  Issues(std::vector(2, SumAt(34)), BarrierAt(36), 23);
  EXPECT_TRUE(
      Told().starts_with("All ranks had issued 24 collectives on group 0, and the last 2 are the same on all."));
  Issues({}, SumAt(34), 25);
  EXPECT_TRUE(Told().starts_with("All ranks had issued 24 collectives on group 0. #25 is barrier"));
}

TEST_F(GroupHistory, ASkippedCallShowsInTheLinesOfOneThatHasFinished) {
  Issues({SumAt(10), SumAt(12), SumAt(10), SumAt(12)}, SumAt(10));
  Issues({SumAt(10), SumAt(12), SumAt(12), SumAt(10)}, BarrierAt(20));
  Issues({SumAt(10), SumAt(12), SumAt(10), SumAt(12)}, SumAt(10));
  EXPECT_EQ(Told(),
            "The first collective to differ on group 0 is #3, which has finished: all_reduce (float32 x 8) from "
            "train.py:12 on rank 1, and all_reduce (float32 x 8) from train.py:10 on ranks 0,2");
  EXPECT_EQ(Reasons().at(0).location->file, "/home/ada/train.py");
  EXPECT_EQ(Reasons().at(0).location->line, 12);
}

TEST_F(GroupHistory, ARecordThatBeginsLateSaysSo) {
  Issues({SumAt(10, 4)}, SumAt(10), 90);
  Issues({SumAt(10, 5)}, BarrierAt(20), 90);
  EXPECT_TRUE(Told().starts_with("The first collective to differ on group 0, whose record begins at #90, is #90"));
}

TEST_F(GroupHistory, EachSideOfACollectiveMayHaveALineOfItsOwn) {
  Issues({SumAt(5), SumAt(10)}, SumAt(10));
  Issues({SumAt(7), SumAt(10)}, BarrierAt(20));
  EXPECT_TRUE(Told().starts_with("All ranks issued the same 2 collectives"));
}

TEST_F(GroupHistory, ALineThatIsKnownOnOneSideIsNoDifference) {
  Issues({SumAt(10), SumAt(10)}, SumAt(10));
  Issues({SumAt(0), SumAt(0)}, SumAt(0));
  Issues({SumAt(10), SumAt(10)}, BarrierAt(20));
  EXPECT_TRUE(Told().starts_with("All ranks issued the same 2 collectives"));
  const std::vector<RankHistory> histories = Analyze(inspection, inspection, kThreshold).findings.at(0).histories;
  ASSERT_EQ(histories.size(), 2);
  EXPECT_EQ(histories[0].ranks, (std::vector{0, 1}));
  EXPECT_EQ(histories[1].operations.back().site, "train.py:20");
}

TEST_F(GroupHistory, AStallTellsTheLastCallThatAllMade) {
  Issues({SumAt(10), BarrierAt(12)}, SumAt(10));
  Issues({SumAt(10), BarrierAt(12)}, std::nullopt);
  EXPECT_EQ(Told(), "All ranks issued the same 2 collectives on group 0. #2 was barrier from train.py:12");
}

TEST_F(GroupHistory, CountsAloneAddNothingToAStall) {
  Issues({}, SumAt(10), 25);
  Issues({}, std::nullopt, 25);
  EXPECT_EQ(Told(), "");
}

TEST_F(GroupHistory, ManyDifferentCallsMakeAShortEntry) {
  for (int rank = 0; rank < 60; ++rank) Issues({SumAt(10)}, SumAt(0, std::min(rank + 1, 21)));
  EXPECT_EQ(Told(),
            "All ranks issued the same collective on group 0. #2 is all_reduce (float32 x 1) on rank 0, and all_reduce "
            "(float32 x 2) on rank 1, and all_reduce (float32 x 21) on ranks 20-59, and has other values on the rest");
}

TEST_F(GroupHistory, AWaitIsNamedByTheCallThatItsThreadIsIn) {
  Issues({}, SumAt(0));
  Issues({}, BarrierAt(20));
  IsIn(100, {"reduce_scatter_single", "reduce_scatter_tensor"});
  const Finding finding = Analyze(inspection, inspection, kThreshold).findings.at(0);
  EXPECT_TRUE(finding.summary.ends_with("reduce_scatter_tensor #1 against barrier #1")) << finding.summary;
  EXPECT_EQ(finding.culprits.at(0).waits_for, "reduce_scatter_tensor #1 on group 0");
  EXPECT_EQ(finding.histories.at(0).operations.at(0).site, "train.py:34");
}

TEST_F(GroupHistory, RanksAreComparedByWhatIsCarriedOut) {
  Issues({}, SumAt(0));
  Issues({}, SumAt(0));
  IsIn(100, {"reduce_scatter_tensor"});
  IsIn(200, {"all_reduce"});
  EXPECT_FALSE(Verdict().starts_with("mismatch"));
}

TEST_F(GroupHistory, ACallDoesNotLendItsNameToAnEarlierCollective) {
  Issues({}, SumAt(0));
  Issues({}, std::nullopt);
  inspection.groups[0].members[0].issued = 2;
  IsIn(100, {"barrier"});
  EXPECT_EQ(Analyze(inspection, inspection, kThreshold).findings.at(0).waiters.at(0).waits_for,
            "all_reduce #1 on group 0");
}

TEST(ProgramCalls, OnlyAnotherKindOrACallOnObjectsIsNamed) {
  const auto name = [](CollectiveKind kind, const std::vector<std::string>& functions) {
    Operation operation{.kind = kind};
    NoteCall(ProgramCallIn(CalledThrough(functions)), operation);
    return OperationName(operation);
  };
  using enum CollectiveKind;
  EXPECT_EQ(name(kAllGather, {"all_gather_single", "all_gather_into_tensor"}), "all_gather");
  EXPECT_EQ(name(kSparseAllReduce, {"all_reduce"}), "sparse_all_reduce");
  EXPECT_EQ(name(kAllGather, {"all_gather", "all_gather_object", "wrapper"}), "all_gather_object");
  EXPECT_EQ(name(kAllReduce, {"barrier", "init_process_group"}), "barrier");
  EXPECT_EQ(name(kRecv, {"monitored_barrier"}), "monitored_barrier");
}

class LinedUp : public testing::Test {
 protected:
  void Records(const char* name, size_t inputs = 1) {
    entries_.push_back(RecordedCall(name, std::ssize(entries_) + 1, std::nullopt));
    entries_.back().group = "0";
    entries_.back().inputs = inputs;
  }

  std::string Names(const LocalMember& member) const {
    return absl::StrJoin(gloo::LineUp(entries_, {.name = "0", .member = member}).operations, ", ",
                         [](std::string* text, const Operation& one) { *text += OperationName(one); });
  }

 private:
  std::vector<Recorded> entries_;
};

TEST_F(LinedUp, AReduceScatterIsAnAllReduceOfEachInput) {
  Records("gloo:barrier");
  Records("gloo:reduce_scatter", 2);
  EXPECT_EQ(Names({.issued = 3, .pending = {{CollectiveKind::kAllReduce, 3}}}),
            "barrier #1, reduce_scatter #2, reduce_scatter #3");
}

TEST_F(LinedUp, ARecordThatDoesNotFitIsLeftOut) {
  Records("gloo:barrier");
  EXPECT_EQ(Names({.issued = 1, .pending = {{CollectiveKind::kBroadcast, 1}}}), "");
}

TEST_F(LinedUp, ItEndsAtANumberThatNoWorkHad) {
  Records("gloo:barrier");
  Records("gloo:barrier");
  EXPECT_EQ(Names({.issued = 4, .recent = {{CollectiveKind::kBarrier, 1}, {CollectiveKind::kBarrier, 4}}}),
            "barrier #4");
}

}  // namespace
}  // namespace torchbpf
