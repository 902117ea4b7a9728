// Recordings of real jobs, run through every reader.
#include <gmock/gmock.h>

#include <filesystem>
#include <random>

#include "../replay/mutation.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "base/files.h"

namespace torchbpf::replay {
namespace {

std::string ExpectedReport(const std::string& path) {
  return ReadFile(std::filesystem::path(path).replace_extension("txt"), 1 << 20).value();
}

std::string Replay(Recording recording) {
  return ReportOf(TakeInspections(recording, nullptr, [] {}).value());
}

class Recordings : public testing::TestWithParam<std::string> {};

TEST_P(Recordings, ReplayToTheExpectedReport) {
  EXPECT_EQ(Replay(Load(GetParam()).value()), ExpectedReport(GetParam()));
}

INSTANTIATE_TEST_SUITE_P(Kept, Recordings, testing::ValuesIn(KeptRecordings()), [](const auto& info) {
  return absl::StrReplaceAll(std::filesystem::path(info.param).stem().string(), {{".", "_"}, {"-", "_"}});
});

class DamagedRecordings : public testing::TestWithParam<const char*> {};

// That the report changes shows that the damage reached the readers. Under the sanitizers, this also shows that they
// stay within their buffers.
TEST_P(DamagedRecordings, StillGiveAReport) {
  const std::string path = absl::StrCat(TEST_DATA "/recordings/", GetParam(), ".xz");
  const Recording whole = Load(path).value();
  std::mt19937 random(1);
  int changed = 0;
  for (const size_t edits : {30, 300, 1000, 3000}) {
    std::string bytes(4 * edits, '\0');
    for (char& byte : bytes) byte = static_cast<char>(random());
    Recording damaged = whole;
    Mutate(bytes, damaged);
    const std::string report = Replay(std::move(damaged));
    EXPECT_THAT(report, testing::HasSubstr("thread"));
    changed += static_cast<int>(report != ExpectedReport(path));
  }
  EXPECT_GE(changed, 2);
}

INSTANTIATE_TEST_SUITE_P(Kept, DamagedRecordings,
                         testing::Values("python-3.9-python_waits", "python-3.14-python_waits",
                                         "python-3.10-python_values", "python-3.15-python_values",
                                         "torch-current-dist_reduce_on_rank0_only",
                                         "torch-current-gpu_reduce_on_rank0"));

}  // namespace
}  // namespace torchbpf::replay
