// The reader of bytecode, on what bytecode_samples.py has printed under each version of CPython.
#include <gmock/gmock.h>

#include <random>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/files.h"
#include "runtimes/cpython/bytecode_arms.h"
#include "runtimes/cpython/bytecode_names.h"
#include "runtimes/cpython/bytecode_paths.h"
#include "runtimes/cpython/code_tables.h"

namespace torchbpf::python {
namespace {

using testing::ElementsAreArray;

class BytecodeSamples : public testing::TestWithParam<const char*> {
 protected:
  struct Sample {
    std::string name;
    std::string state;
    int offset = 0;
    int failed = 0;
    Bytecode bytecode;
  };

  static std::vector<std::string> LinesOf(const std::string& path) {
    return absl::StrSplit(ReadFile(absl::StrCat(TEST_DATA "/", path), 1 << 20).value(), '\n');
  }

  BytecodeSamples() {
    for (const std::string& line : LinesOf(absl::StrCat("bytecode/", GetParam(), ".txt"))) {
      if (line.empty()) continue;
      const std::vector<std::string> fields = absl::StrSplit(line, ',');
      const auto bytes = [&](size_t field) { return absl::HexStringToBytes(fields.at(field)); };
      (fields[1] == "traced" ? traced_ : samples_)
          .push_back({fields[0],
                      fields[1],
                      std::stoi(fields[3]),
                      std::stoi(fields[4]),
                      {std::stoi(GetParam() + 2), std::stoi(fields[2]), bytes(5), bytes(6), bytes(7)}});
    }
  }

  // In each state that the version has.
  std::vector<Sample> Named(absl::string_view name) const {
    std::vector<Sample> found = samples_;
    std::erase_if(found, [&](const Sample& sample) { return sample.name != name; });
    EXPECT_EQ(found.size(), samples_[0].bytecode.minor >= 12 ? 2 : 1) << name;
    return found;
  }

  void ExpectLoop(absl::string_view name, absl::string_view expected) const {
    for (const Sample& sample : Named(name)) {
      const Instructions instructions = DecodeBytecode(sample.bytecode).value();
      const std::vector<bool> loop = InnermostLoop(instructions, sample.offset);
      EXPECT_EQ(loop.empty()                                          ? "no loop"
                : loop.at(InstructionAt(instructions, sample.failed)) ? "has the failure"
                                                                      : "lacks the failure",
                expected)
          << name << ", " << sample.state;
    }
  }

  // Each is the test's text, and how many lines further it sent control.
  void ExpectTurns(absl::string_view name, const std::vector<std::string>& expected) const {
    for (const Sample& sample : Named(name)) {
      const std::vector<Turn> turns = TurnsBefore(DecodeBytecode(sample.bytecode).value(), sample.offset).value();
      std::vector<std::string> texts(turns.size());
      std::ranges::transform(turns, texts.begin(), [&](const Turn& turn) {
        return absl::StrCat(absl::StripAsciiWhitespace(source_.at(turn.line - 1)), " ",
                            turn.next_line != 0 ? absl::StrCat(turn.next_line - turn.line) : "?");
      });
      EXPECT_THAT(texts, ElementsAreArray(expected)) << name << ", " << sample.state;
    }
  }

  std::vector<std::string> source_ = LinesOf("../unit/bytecode_samples.py");
  std::vector<Sample> samples_;
  std::vector<Sample> traced_;
};

TEST_P(BytecodeSamples, PutAFrameOnTheLineOfItsCall) {
  for (const Sample& sample : samples_) {
    const Bytecode& bytecode = sample.bytecode;
    const Instructions instructions = DecodeBytecode(bytecode).value();
    const int line = instructions.at(InstructionAt(instructions, sample.offset)).line;
    EXPECT_THAT(source_.at(line - 1), testing::ContainsRegex("here\\(|await ")) << sample.name;
    EXPECT_EQ(line, LineAt(bytecode.minor, bytecode.lines, bytecode.first_line, sample.offset)) << sample.name;
  }
}

TEST_P(BytecodeSamples, TellALoopThatTriesAgainFromOneThatFollowsAFailure) {
  ExpectLoop("sleeps_in_handler", "has the failure");
  ExpectLoop("keeps_the_error", "has the failure");
  ExpectLoop("continues_from_handler", "has the failure");
  ExpectLoop("loops_in_handler", "lacks the failure");
  ExpectLoop("loops_in_handler_in_loop", "lacks the failure");
  ExpectLoop("gives_up", "no loop");
  ExpectLoop("awaits", "no loop");
}

TEST_P(BytecodeSamples, GiveTheTestsThatLeadToAPosition) {
  ExpectTurns("nested", {"if not no: 1", "if yes > 0: 1", "for _ in range(2): 1"});
  ExpectTurns("either", {"if no or yes: 1", "for _ in range(2): 1"});
  ExpectTurns("neither", {"elif no is None: 3", "if yes and no: 2"});
  ExpectTurns("leaves_early", {"if not yes: 2", "for _ in range(2): 1", "if no: 2"});
  ExpectTurns("ends_a_loop", {"if yes: 1", "for _ in range(2): 1"});
  ExpectTurns("ends_a_function", {"if yes: 1"});
  ExpectTurns("may_have_left", {"if yes: ?"});
  ExpectTurns("within_a_line", {"return here() if yes else no 0"});
  ExpectTurns("gives_up", {"except OSError: 0"});
  ExpectTurns("far", {"if yes: 1"});
}

TEST_P(BytecodeSamples, GiveTheTestsOfAModule) {
  const auto module = std::ranges::find(samples_, "<module>", &Sample::name);
  ASSERT_NE(module, samples_.end());
  const std::vector<Turn> turns = TurnsBefore(DecodeBytecode(module->bytecode).value(), module->offset).value();
  ASSERT_EQ(turns.size(), 1);
  EXPECT_EQ(source_.at(turns[0].line - 1), "if __name__ == \"__main__\":");
}

TEST_P(BytecodeSamples, GiveNoTestThatAllWhoGoOnPassAlike) {
  ExpectTurns("after_tests", {});
  ExpectTurns("awaits", {});
}

TEST_P(BytecodeSamples, AreUnknownInALaterVersionOrWhereOpcodesAreHidden) {
  const Bytecode whole = Named("far")[0].bytecode;
  const Instructions instructions = DecodeBytecode(whole).value();
  EXPECT_GT(std::ranges::count(instructions, Flow::kExtend, &Instruction::flow), 0);
  Bytecode later = whole;
  later.minor = LatestMinor() + 1;
  EXPECT_FALSE(DecodeBytecode(later));
  for (const auto part : {&Bytecode::code, &Bytecode::lines}) {
    Bytecode cut = whole;
    (cut.*part).resize(part == &Bytecode::code ? 40 : 0);
    // An empty table of 3.9 says that all is on the first line.
    EXPECT_EQ(DecodeBytecode(cut).has_value(), whole.minor == 9 && part == &Bytecode::lines);
  }
  EXPECT_EQ(traced_.size(), whole.minor >= 12 ? 1 : 0);
  for (const Sample& sample : traced_) EXPECT_FALSE(DecodeBytecode(sample.bytecode));
}

TEST_P(BytecodeSamples, StayWithinTheirInstructionsWhenDamaged) {
  std::mt19937 random(1);
  int refused = 0;
  int accepted = 0;
  for (int round = 0; round < 300; ++round) {
    Sample sample = samples_[random() % samples_.size()];
    std::string& part =
        round % 3 == 0 && !sample.bytecode.handlers.empty() ? sample.bytecode.handlers : sample.bytecode.code;
    for (int edit = 0; edit < 3; ++edit) part[random() % part.size()] = static_cast<char>(random());
    const std::optional<Instructions> instructions = DecodeBytecode(sample.bytecode);
    ++(instructions ? accepted : refused);
    if (!instructions) continue;
    for (const Instruction& one : *instructions) {
      ASSERT_LT(std::max({one.next, one.target, one.handler}), std::ssize(*instructions));
    }
    EXPECT_THAT(InnermostLoop(*instructions, sample.offset).size(), testing::AnyOf(0, instructions->size()));
    EXPECT_LE(ArmsIn(*instructions).size() + PathsIn(*instructions).size(), 3 * instructions->size());
    EXPECT_LE(DecisionsOn(*instructions, {instructions->back().line}).size(), instructions->size());
    EXPECT_LE(TurnsBefore(*instructions, sample.offset).value_or(std::vector<Turn>()).size(), instructions->size());
  }
  EXPECT_GT(refused, 0);
  EXPECT_GT(accepted, 0);
}

INSTANTIATE_TEST_SUITE_P(Python, BytecodeSamples,
                         testing::Values("3.9", "3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15"),
                         [](const auto& info) {
                           return absl::StrReplaceAll(info.param, {{".", "_"}});
                         });

}  // namespace
}  // namespace torchbpf::python
