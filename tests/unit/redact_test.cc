#include "redact/redact.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "redact/code_names.h"
#include "snapshot/snapshot_file.h"

namespace torchbpf {
namespace {

using testing::HasSubstr;
using testing::MatchesRegex;
using testing::Not;

RedactionKey TestKey() { return {0x0706050403020100, 0x0f0e0d0c0b0a0908}; }

Frame Shown(const Frame& frame, const UserCode& user_code = {}) {
  Classifier classifier(user_code);
  Phrases phrases(TestKey());
  Frame shown{.python = frame.python};
  RedactCodeNames(frame, classifier, phrases, shown);
  return shown;
}

Frame InFile(const std::string& file) { return {.function = "secret", .file = file, .python = true}; }

TEST(Redact, EveryFieldThatHoldsTextHasATreatment) {
  EXPECT_THAT(FieldsWithoutTreatment(), testing::IsEmpty()) << "Add each to user/redact/treatments.cc.";
}

// These are among the values that SipHash's authors give.
TEST(Redact, TheHashIsSipHash) {
  const std::string bytes("\0\1\2\3\4\5\6\7\10\11\12\13\14\15\16", 15);
  EXPECT_EQ(TestKey().Hash(""), 0x726fdb47dd0e0e31);
  EXPECT_EQ(TestKey().Hash(bytes), 0xa129ca6149be45e5);
}

TEST(Redact, APhraseKeepsItsOwnWordsAndNoOthers) {
  Phrases phrases(TestKey());
  EXPECT_TRUE(phrases.Keeps("wait", "broadcast #3 on group 0 (float32 x 8, root 1)"));
  EXPECT_TRUE(phrases.Keeps("wait", "data from the connection to [::1]:80"));
  EXPECT_THAT(phrases.Rewritten("wait", "Lock 'Lock'"), MatchesRegex("Lock 'name-.{8}'"));
  EXPECT_THAT(phrases.Rewritten("wait", "a reply from [fe80::1]:443 (ESTABLISHED)"),
              MatchesRegex("a reply from host-.{8}:443 .ESTABLISHED."));
  EXPECT_EQ(phrases.Rewritten("wait", "its next try, after OSError: /home/ada: full"),
            "its next try, after OSError: ***");
  EXPECT_THAT(phrases.Rewritten("note", "died of AdaError: 7"), MatchesRegex("died of name-.{8}: \\*{3}"));
  EXPECT_EQ(phrases.Rewritten("wait", "the GIL of ada"), "");
  EXPECT_EQ(phrases.Rewritten("wait", "custard to return"), "");
}

TEST(Redact, OnlyWhatLiesInsidePublicCodeKeepsItsName) {
  EXPECT_EQ(Shown(InFile("/home/ada/env/lib/python3.12/site-packages/torch/nn/a.py")).file,
            "/site-packages/torch/nn/a.py");
  EXPECT_EQ(Shown(InFile("/home/ada/env/lib/python3.12/queue.py")).file, "/usr/lib/python3.12/queue.py");
  EXPECT_EQ(Shown(InFile("/home/ada/src/torch/a.py"), {.library_paths = {"/home/ada/src/"}}).function, "secret");
  for (const std::string file :
       {"/home/ada/torch/secret.py", "/env/site-packages/secret/a.py", "/env/site-packages/secret.py",
        "/env/site-packages/torch/../../secret.py", "/usr/lib/python3.12/secret.py", "/ada/lib/python3_secret/queue.py",
        "/tmp/torchinductor_secret/a.py", "<secret>", "<frozen secret>", "<ipython-input-secret>", "secret.py"}) {
    const Frame shown = Shown(InFile(file));
    EXPECT_THAT(shown.file + shown.function, Not(HasSubstr("secret"))) << file;
    EXPECT_EQ(IsUserSource(shown.file, {{kRedactedUserFolder}}), IsUserSource(file, {})) << file;
    EXPECT_EQ(IsStandardLibrary(shown.file), IsStandardLibrary(file)) << file;
  }
  for (const std::string module :
       {"/usr/lib/libsecret.so", "/ada/python_secret", "/ada/libtorch_secret.so", "/ada/secret"}) {
    const Frame shown = Shown({.function = "std::thread::run<secret>", .file = "/ada/secret.cc", .module = module});
    EXPECT_THAT(shown.module + shown.file + shown.function, Not(HasSubstr("secret"))) << module;
    EXPECT_EQ(IsUserBinary(shown.module, {{kRedactedUserFolder}}), IsUserBinary(module, {})) << module;
  }
  EXPECT_EQ(Shown({.function = "f", .file = "/home/ada/build/ops.cc", .module = "/ada/libtorch_cpu.so"}).file,
            "ops.cc");
}

TEST(Redact, WhatExplainsAHangKeepsItsPlacesAndLosesItsValues) {
  Thread thread{.pid = 1, .tid = 1, .submodule = "secret.3"};
  thread.branches = {{.file = "/secret.py",
                      .function = "secret",
                      .line = 31,
                      .source = "for secret in secrets:",
                      .kind = BranchKind::kLoop,
                      .uses = {"secret"},
                      .taken = 8675309,
                      .left = 8675309}};
  thread.decisions = {std::make_shared<const Decision>(Decision{
      .file = "/secret.py", .function = "secret", .line = 40, .source = "except Secret:", .uses = {"secret"}})};
  thread.values = {std::make_shared<const Value>(Value{.path = "secret", .text = "8675309"})};
  Resource resource{.reasons = {{"stuck_in_kernel", {"8675309"}}, {"text", {"secret"}}, {"secret"}}};
  resource.in_group = GroupWait{.operation = {.called = "reduce_scatter", .site = "secret.py:34"}};
  Inspection inspection{
      .processes = {{.pid = 1, .owner = 8675309, .uid = 8675309}}, .threads = {thread}, .resources = {resource}};
  inspection.devices = {{.bus_id = "0000:19:00.0", .settings = {{{"NCCL_SOCKET_IFNAME", "secret0"}}}}};
  inspection.host_events = {{"xid", "NVRM: Xid (PCI:0000:19:00): 79, pid=7, name=secret", "secret"},
                            {"iommu_fault", "DMAR: [DMA Read] secret [19:00.0] fault", "secret"}};

  const Snapshot redacted = Redact({.inspections = {inspection, inspection}}, {}, TestKey());
  EXPECT_THAT(SerializeSnapshot(redacted), Not(testing::ContainsRegex("[Ss]ecret|8675309")));
  const Inspection& last = redacted.inspections[1];
  const Branch branch = last.threads[0].branches.value_or(std::vector<Branch>(1)).at(0);
  EXPECT_EQ(std::tie(branch.line, branch.source, branch.kind), std::tuple(31, "for ***:", BranchKind::kLoop));
  EXPECT_THAT(last.threads[0].submodule, MatchesRegex("name-.{8}\\.3"));
  const Operation operation = last.resources[0].in_group->operation;
  EXPECT_EQ(operation.called, "reduce_scatter");
  EXPECT_EQ(operation.site, branch.file.str().substr(branch.file.str().rfind('/') + 1) + ":34");
  EXPECT_EQ(last.host_events[0].text, "NVRM: Xid (PCI:0000:19:00): 79, ***");
  EXPECT_EQ(last.host_events[1].text, "*** 0000:19:00.0");
}

}  // namespace
}  // namespace torchbpf
