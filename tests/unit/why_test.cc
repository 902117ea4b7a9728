// What the ranks' branches and values tell of a finding.
#include <gmock/gmock.h>

#include "absl/strings/match.h"
#include "job_builder.h"
#include "snapshot/snapshot_file.h"

namespace torchbpf {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// Rank r is process 100 * (r + 1). Rank 0 is in a broadcast, and the others are in an all-reduce.
class Why : public testing::Test, public JobBuilder {
 protected:
  static int Pid(int rank) { return 100 * (rank + 1); }

  Why() { Start(3); }

  void Start(int size) {
    inspection.threads.clear();
    inspection.resources.clear();
    inspection.ranks.clear();
    std::vector<int> ranks;
    std::vector<Member> members;
    for (int rank = 0; rank < size; ++rank) {
      const Operation operation{rank == 0 ? CollectiveKind::kBroadcast : CollectiveKind::kAllReduce, 5};
      ranks.push_back(rank);
      members.push_back({.rank = rank, .issued = 5, .pending = {operation}});
      inspection.ranks.push_back({.rank = rank, .pid = Pid(rank)});
      Locks(Pid(rank), {}).in_group = GroupWait{0, rank, operation};
    }
    inspection.groups = {{.name = "0", .ranks = ranks, .members = members}};
  }

  static Branch Took(int line, const char* source, std::vector<std::string> uses = {}, int next_line = -1) {
    return {"",
            "main",
            line,
            next_line >= 0 ? next_line : line + 1,
            source,
            0,
            absl::StartsWith(source, "for ") ? BranchKind::kLoop : BranchKind::kTest,
            std::move(uses)};
  }

  // Each rank has the file in a folder of its own.
  void Stands(int rank, int line, std::vector<Branch> branches) {
    const std::string file = absl::StrCat("/host", rank, "/train.py");
    for (Branch& branch : branches) branch.file = file;
    Runs(Pid(rank)).branches = std::move(branches);
    Runs(Pid(rank)).stack = std::make_shared<const std::vector<Frame>>(
        std::vector<Frame>{{.function = "main", .file = file, .line = line, .python = true, .user = true}});
  }

  void Stand(const std::vector<Branch>& odd, int line, const std::vector<Branch>& others) {
    Stands(0, 20, odd);
    for (int rank = 1; rank < std::ssize(inspection.ranks); ++rank) Stands(rank, line, others);
  }

  template <typename T, typename List>
  static void Append(const T& element, List& list) {
    std::vector<Interned<T>> elements;
    std::ranges::copy(list, std::back_inserter(elements));
    elements.push_back(std::make_shared<const T>(element));
    list = elements;
  }

  // The last text holds for all further ranks.
  void Holds(const char* path, std::vector<std::string> texts, Aspect aspect = Aspect::kValue) {
    texts.resize(inspection.ranks.size(), texts.back());
    for (const Rank& rank : inspection.ranks) {
      Append(Value{0, path, aspect, texts[rank.rank], Use::kInFunction}, Runs(rank.pid).values);
    }
  }

  void Knows(Decision decision, int rank_that_ran = -1) {
    decision.file = "/job/train.py";
    for (const Rank& rank : inspection.ranks) {
      if (rank_that_ran >= 0) decision.arms = {{decision.line + 1, false, rank.rank == rank_that_ran}};
      Append(decision, Runs(rank.pid).decisions);
    }
  }

  Finding Found() const { return Analyze(inspection, inspection, kThreshold).findings.at(0); }

  std::vector<std::string> Reasons() const {
    std::vector<Reason> why = Found().why;
    std::erase_if(why, [](const Reason& reason) { return reason.kind == "history"; });
    return TextsOf(why);
  }

  // The test that the advice gives as the cause.
  std::string Blamed() const {
    const Advice advice = Found().advice.at(0).at(0);
    return advice.code == "branch_parts_ranks" ? advice.arguments.at(0) : "";
  }

  std::string Blamed(const std::vector<Branch>& odd, int line, const std::vector<Branch>& others) {
    Stand(odd, line, others);
    return Blamed();
  }

  const Branch loop_ = Took(2, "for batch in loader:", {"loader"});
  const Branch lora_ = Took(10, "if lora > 0:", {"lora"});
  const Branch nan_ = Took(12, "if loss != loss:", {"loss"});
};

TEST_F(Why, NamesTheTestThatOnlyOneSideIsUnder) {
  EXPECT_EQ(Blamed({nan_, lora_}, 30, {lora_}), "if loss != loss:");
  EXPECT_THAT(Reasons(), ElementsAre("Rank 0 is inside line 12 `if loss != loss:`, and ranks 1,2 are not"));
  EXPECT_EQ(Blamed({}, 14, {nan_}), "if loss != loss:");
  EXPECT_EQ(Blamed({nan_, loop_}, 5, {loop_}), "if loss != loss:");
  EXPECT_EQ(Blamed({Took(10, "")}, 30, {}), "train.py:10");
}

TEST_F(Why, NamesATestThatTheyLeftByDifferentWaysWhateverLiesInsideIt) {
  Stand({nan_, lora_}, 30, {Took(10, "if lora > 0:", {}, 30)});
  EXPECT_THAT(Reasons(), ElementsAre(HasSubstr("Rank 0 is inside line 10 `if lora > 0:`")));
}

TEST_F(Why, LetsTheValuesDecideBetweenNestedTests) {
  EXPECT_EQ(Blamed({nan_, lora_}, 30, {}), "") << "either may be the one";
  Holds("lora", {"8"});
  EXPECT_EQ(Blamed(), "if loss != loss:");
  Start(3);
  Holds("lora", {"8", "0"});
  EXPECT_EQ(Blamed({nan_, lora_}, 30, {}), "if lora > 0:");
  EXPECT_EQ(Reasons().at(1), "`lora` is 8 on rank 0, and 0 on ranks 1,2, in main()");
}

TEST_F(Why, BlamesNoTestWithoutEvidence) {
  EXPECT_EQ(Blamed({lora_}, 30, {lora_}), "") << "all are under it";
  EXPECT_THAT(Reasons(), IsEmpty());
  EXPECT_EQ(Blamed({lora_}, 5, {}), "") << "the others have yet to come to it";
  EXPECT_THAT(Reasons(), IsEmpty());
  EXPECT_EQ(Blamed({lora_, loop_}, 30, {}), "") << "it may have more batches";
  Stand({nan_}, 30, {});
  for (const int rank : {1, 2}) Runs(Pid(rank)).branches.reset();
  EXPECT_THAT(Reasons(), IsEmpty()) << "the others could not be read";
}

TEST_F(Why, MarksOnlyTheSideOfATieThatIsInTheBranch) {
  Start(2);
  Stand({nan_}, 30, {});
  const Finding finding = Found();
  ASSERT_EQ(finding.culprits.size(), 2);
  for (const Entry& culprit : finding.culprits) EXPECT_EQ(culprit.start_here, culprit.rank == 0);
}

TEST_F(Why, NamesTheLoopThatSomeHaveLeftAndItsLength) {
  Stand({lora_, loop_}, 30, {});
  Holds("total", {"1001", "1000"});
  Holds("loader", {"26", "24"}, Aspect::kLength);
  EXPECT_THAT(Reasons(),
              ElementsAre("Rank 0 is in the loop at line 2 `for batch in loader:`, and ranks 1,2 are not",
                          HasSubstr("`len(loader)` is 26 on rank 0, and 24 on ranks 1,2"), HasSubstr("`total`")));
  EXPECT_EQ(Found().advice.at(0).at(0).code, "loop_lengths_differ");
}

TEST_F(Why, DropsWhatRestatesTheRankOrAnotherValue) {
  Stand({}, 30, {});
  Holds("index", {"0", "1", "2"});
  Holds("self.is_main", {"True", "False"});
  Holds("seed", {"123456789012", "987654321098"});
  Holds("self.engine._ids", {"7", "9"});
  Holds("self.seen", {"6", "5"});
  Holds("self.state.count", {"106", "105"});
  Holds("same", {"3"});
  EXPECT_THAT(Reasons(), ElementsAre(HasSubstr("`self.seen` is 6 on rank 0, and 5 on ranks 1,2")));
}

TEST_F(Why, KeepsAFlagOfTwoRanksUnlessItsNameTellsTheRank) {
  Start(2);
  Stand({}, 30, {});
  Holds("local_rank", {"0", "1"});
  Holds("skipped", {"0", "1"});
  EXPECT_THAT(Reasons(), ElementsAre(HasSubstr("`skipped` is 0 on rank 0, and 1 on rank 1")));
}

TEST_F(Why, StaysShortForManyScatteredRanks) {
  Start(60);
  Stand({}, 30, {});
  std::vector<std::string> texts = {"90"};
  while (texts.size() < 60) texts.push_back(absl::StrCat(20 + texts.size() % 4));
  Holds("batches", texts);
  EXPECT_THAT(
      Reasons(),
      ElementsAre(
          "`batches` is 90 on rank 0, and 20 on 14 ranks (4, 8, 12 and more), and 23 on 15 ranks (3, 7, 11 and more), "
          "and has other values on the rest, in main()"));
}

TEST_F(Why, PutsATestThatOnlyOneHasEverTakenBeforeThoseThatMerelyCould) {
  Stand({}, 30, {});
  Knows({.function = "step", .line = 40, .collectives = {42}, .source = "if bad(batch):", .uses = {"bad", "batch"}});
  Knows({.function = "step", .line = 45, .collectives = {46}, .source = "if step % 8 == 0:", .uses = {"step"}});
  Knows({.function = "step", .line = 47, .collectives = {48}, .source = "if SYNC:", .uses = {"SYNC"}});
  Knows({.function = "step", .line = 55, .collectives = {56}, .source = "if step % 6 == 5:", .uses = {"step"}}, 1);
  Knows({.function = "log", .line = 60, .source = "if rank == 0:", .uses = {"rank"}}, 0);
  EXPECT_THAT(Reasons(), ElementsAre("Whether a rank makes the call on line 42 depends on line 40 `if bad(batch):`"));
  EXPECT_EQ(Found().advice.at(0).at(0).code, "collectives_differ");
  Knows({.function = "load", .line = 50, .kind = BranchKind::kHandler, .source = "except OSError:"}, 0);
  EXPECT_THAT(
      Reasons(),
      ElementsAre(
          "At some time, rank 0 has been inside line 50 `except OSError:`, and ranks 1,2 show no sign of that"));
}

TEST_F(Why, TakesATestOfTheStepForAResultOfDifferentRounds) {
  Branch loop = loop_;
  loop.taken = 8;
  Stands(0, 20, {Took(18, "if step % 8 == 7:", {"step"}), loop});
  loop.taken = 9;
  for (const int rank : {1, 2}) Stands(rank, 10, {loop});
  Holds("step", {"7", "8"});
  EXPECT_THAT(Reasons(),
              ElementsAre("The loop at line 2 `for batch in loader:` is at item 8 on rank 0, and 9 on ranks 1,2"));
  EXPECT_EQ(Blamed(), "");
}

TEST_F(Why, BlamesATestOfTheRankAndNotOneOfTheStepAroundIt) {
  Branch loop = loop_;
  loop.taken = 4;
  Stands(0, 20,
         {Took(18, "if rank == 0 and step % 3 == 0:", {"rank", "step"}), Took(16, "if step == 3:", {"step"}), loop});
  loop.taken = 5;
  for (const int rank : {1, 2}) Stands(rank, 10, {loop});
  Holds("step", {"3", "4"});
  EXPECT_EQ(Blamed(), "if rank == 0 and step % 3 == 0:");
}

TEST_F(Why, NamesTheFileIfThereAreSeveral) {
  Stand({nan_}, 30, {});
  std::vector<Frame> stack = *Runs(Pid(0)).stack;
  stack.insert(stack.begin(), {.function = "report", .file = "/job/utils.py", .line = 3, .python = true, .user = true});
  Runs(Pid(0)).stack = std::make_shared<const std::vector<Frame>>(stack);
  EXPECT_THAT(Reasons(), ElementsAre(HasSubstr("inside train.py:12 ")));
}

TEST_F(Why, GivesTheValuesOnTheLineOfAStuckThread) {
  Start(0);
  Locks(100, {ByThread(101)});
  Thread& stuck = InUserCode(Runs(101), "__getitem__");
  for (const Value& value :
       {Value{0, "idx", Aspect::kValue, "3117", Use::kInFunction},
        Value{0, "self.size", Aspect::kValue, "9", Use::kNearby}, Value{0, "url", Aspect::kLength, "40", Use::kOnLine},
        Value{0, "url", Aspect::kPlace, "https://example.org", Use::kOnLine}}) {
    Append(value, stuck.values);
  }
  EXPECT_THAT(Reasons(), ElementsAre("At line 1, `url` leads to https://example.org and `idx` is 3117"));
}

TEST_F(Why, IsTheSameAfterSavingAndForBranchesSavedWithoutTheirFrame) {
  Stand({lora_, loop_}, 30, {});
  Holds("loader", {"26", "24"}, Aspect::kLength);
  Knows({.function = "load", .line = 50, .kind = BranchKind::kHandler, .source = "except OSError:"}, 0);
  const std::vector<std::string> before = Reasons();
  for (Thread& thread : inspection.threads) {
    std::vector<Frame> stack = *thread.stack;
    stack.push_back({.function = "<module>", .file = stack[0].file, .line = 99, .python = true, .user = true});
    thread.stack = std::make_shared<const std::vector<Frame>>(stack);
    for (Branch& branch : *thread.branches) branch.kind = BranchKind::kTest;
    Value value = **thread.values.begin();
    value.frame = 1;
    thread.values = {std::make_shared<const Value>(value)};
  }
  inspection = ParseSnapshot(SerializeSnapshot({.threshold_ns = kThreshold, .inspections = {inspection, inspection}}))
                   .value()
                   .inspections[1];
  EXPECT_EQ(Reasons(), before);
}

}  // namespace
}  // namespace torchbpf
