#include "rules/rules.h"

#include <gmock/gmock.h>

#include "rules/advice_text.h"
#include "rules/user_code.h"

namespace torchbpf {
namespace {

bool PatternMatches(absl::string_view pattern, absl::string_view file, absl::string_view scope = "Box") {
  return FramePattern::Parse(pattern, Location::kElsewhere)
      .value()
      .Matches({file, Location::kElsewhere, scope, "take"});
}

std::string RuleError(const std::string& text) {
  return std::string(ParseRules({{"acme.toml", text}}).status().message());
}

Frame MarkedFrame(const std::string& file, const std::string& function, const UserCode& user_code = {}) {
  std::vector<Frame> stack = {{.function = function, .file = file, .line = 1, .python = true}};
  Classifier(user_code).MarkUserFrames(stack);
  return stack[0];
}

TEST(RulePatterns, MatchAModuleWhereverItIsInstalled) {
  for (const char* file : {"/env/site-packages/acme/box.py", "/src/acme/box.py", "/src/acme/box/__init__.py",
                           "acme/box.py", "<frozen acme.box>"}) {
    for (const char* pattern : {"acme.box:Box.take", "acme.box:take", "acme.box"}) {
      EXPECT_TRUE(PatternMatches(pattern, file)) << pattern << " in " << file;
    }
  }
  EXPECT_TRUE(PatternMatches("acme.*:take", "/src/acme/deep/box.py"));
  EXPECT_FALSE(PatternMatches("acme.box", "/src/not_acme/box.py"));
  EXPECT_FALSE(PatternMatches("box", "/src/mailbox.py"));
  EXPECT_FALSE(PatternMatches("acme.*", "/src/acme_tools/box.py"));
  EXPECT_FALSE(PatternMatches("acme.box:put", "/src/acme/box.py"));
}

TEST(RulePatterns, GoByTheClassWherePythonRecordsIt) {
  EXPECT_FALSE(PatternMatches("acme.box:Box.take", "/src/acme/box.py", "Crate"));
  EXPECT_TRUE(PatternMatches("acme.box:Box.take", "/src/acme/box.py", ""));
}

TEST(RuleFiles, AnErrorNamesItsLineAndTheRemedy) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"\n[[wait]\n", "acme.toml:2: "},
      {"[[waits]]\n", "acme.toml:1: 'waits' is not known here. Use one of: library, "},
      {"[[wait]]\nframe = 'a:b'\nprovder = 'x'\n", "acme.toml:3: 'provder' is not known here"},
      {"\n\n[[wait]]\nwhat = 'x'\n", "acme.toml:3: this rule needs a 'frame'"},
      {"[[wait]]\nframe = 'acme/box.py:take'\n", "acme.toml:2: 'acme/box.py:take' names no function"},
      {"[[wait]]\nframe = 'box.py'\n", "acme.toml:2: 'box.py' names no function"},
      {"[[wait]]\nframe = '__main__:take'\n", "acme.toml:2: a script goes by its file's name"},
      {"[[wait]]\nframe = 7\n", "acme.toml:2: a string in quotes"},
      {"[[wait]]\nframe = 'a:b'\nexpects = 'reply'\n", "acme.toml:3: 'expects' is \"answer\" or \"work\""},
      {"[[wait]]\nframe = 'a:b'\nprovider = 'self.workers[0]'\n", "acme.toml:3: a variable and its attributes"},
      {"[[wait]]\nframe = 'a:b'\nkind = 'mutex'\n", "acme.toml:1: only a built-in rule"},
      {"[[provides]]\nframe = 'a:b'\n", "acme.toml:1: this rule needs either"},
      {"[[task]]\nframe = 'a:b'\n", "acme.toml:1: this rule needs an 'instance'"},
      {"[[work]]\nframe = 'a:b'\n", "acme.toml:1: this rule needs a 'result'"},
      {"[frames]\nplumbing = 'a'\n", "acme.toml:2: 'plumbing' is not known here"},
      {"[names]\npaths = ['']\n", "acme.toml:2: an empty string"}};
  for (const auto& [text, error] : cases) EXPECT_THAT(RuleError(text), testing::StartsWith(error));
}

TEST(RuleFiles, MeanTheSameAsPeopleSaveAndTypeThem) {
  for (const char* text : {"[[wait]]\nframe = \"a.b:C.d\"\nended_by = [\"put\"]\n",
                           "\xef\xbb\xbf[[wait]]\r\nframe = 'a.b:C.d'\r\nended_by = 'put()'",
                           "[wait]\n\tframe=[\"a.b:C.d\",]  # Ours.\nended_by=\"put\"\n\n"}) {
    const std::shared_ptr<const Rules> rules = ParseRules({{"acme.toml", text}}).value();
    ASSERT_EQ(rules->waits.size(), BuiltInRules()->waits.size() + 1);
    const WaitRule& rule = rules->waits.back();
    EXPECT_EQ(std::tie(rule.frame.text(), rule.ended_by, rule.what, rule.library, rule.origin),
              std::tuple("a.b:C.d", std::vector<std::string>{"put"}, "C.d() to return", "a", "acme.toml:1"));
  }
}

TEST(BuiltInRuleFiles, LeaveTheUsersCodeAloneWhateverItIsCalled) {
  EXPECT_NE(MarkedFrame("/env/site-packages/torch/nn/linear.py", "backward").roles, 0);
  EXPECT_NE(MarkedFrame("/usr/lib/python3.11/queue.py", "get").roles, 0);
  for (const char* file : {"/home/me/torch/nn/linear.py", "/home/me/queue.py", "/home/me/asyncio/tasks.py"}) {
    for (const char* function : {"backward", "get"}) {
      EXPECT_EQ(MarkedFrame(file, function).roles, 0) << file;
      EXPECT_TRUE(MarkedFrame(file, function).user) << file;
    }
  }
}

TEST(BuiltInRuleFiles, ApplyToALibraryOutsideSitePackages) {
  for (const char* path : {"/libs/", "/libs/torch"}) {
    const UserCode found{.library_paths = {path}};
    const Frame frame = MarkedFrame("/libs/torch/utils/data/dataloader.py", "_get_data", found);
    EXPECT_FALSE(frame.user);
    EXPECT_EQ(frame.package, "/libs/torch");
    EXPECT_TRUE(HasRole{FrameRole::kAwaitsBatch}(frame));
  }
  EXPECT_TRUE(MarkedFrame("/libs/torch_extras/a.py", "f", {.library_paths = {"/libs/torch"}}).user);
  EXPECT_TRUE(MarkedFrame("/libs/torch/a.py", "f", {.paths = {"/libs/torch"}, .library_paths = {"/libs/"}}).user);
}

TEST(BuiltInRuleFiles, OneProcesssLibrariesAreNotAnothers) {
  const auto stack = std::make_shared<const std::vector<Frame>>(1, Frame{.file = "/app/job/a.py", .python = true});
  Inspection inspection{.processes = {{.pid = 1, .library_paths = {"/app/"}}, {.pid = 2}},
                        .threads = {{.pid = 1, .tid = 1, .stack = stack}, {.pid = 2, .tid = 2, .stack = stack}}};
  Classifier().Classify(inspection);
  EXPECT_FALSE(inspection.threads[0].stack->front().user);
  EXPECT_TRUE(inspection.threads[1].stack->front().user);
}

TEST(AdviceText, KeepsItsArgumentsAsText) {
  EXPECT_THAT(Worded(Advice{"task_raised", {"{1}", "KeyError"}}), testing::HasSubstr("task \"{1}\", which"));
  EXPECT_EQ(Worded(Advice{"from_a_later_release", {"x"}}), "");
}

}  // namespace
}  // namespace torchbpf
