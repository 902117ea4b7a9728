// Snapshots of real hangs, saved in each released format, and damaged ones.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "analysis/analysis.h"
#include "analysis/profile.h"
#include "base/files.h"
#include "cluster/merge.h"
#include "report/graph.h"
#include "report/html.h"
#include "report/json.h"
#include "report/text.h"
#include "snapshot/snapshot_file.h"
#include "snapshot/subset.h"
#include "torchbpf/names.h"

namespace torchbpf {
namespace {

using Path = std::filesystem::path;
using testing::HasSubstr;

std::string Read(const Path& path) { return ReadFile(path, kMaxSnapshotSize).value(); }

std::string Verdict(const Snapshot& snapshot) { return RenderText(Analyze(snapshot, snapshot.threshold_ns), {}); }

std::vector<Path> SavedSnapshots() {
  std::vector<Path> paths;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(TEST_DATA)) {
    if (entry.path().extension() == ".json" && entry.path().parent_path().parent_path() == TEST_DATA) {
      paths.push_back(entry.path());
    }
  }
  std::ranges::sort(paths);
  return paths;
}

class Saved : public testing::TestWithParam<Path> {};

TEST_P(Saved, GivesItsExpectedReport) {
  const absl::StatusOr<Snapshot> snapshot = ParseSnapshot(Read(GetParam()));
  ASSERT_TRUE(snapshot.ok()) << snapshot.status();
  const std::string expected = Read(Path(GetParam()).replace_extension(".txt"));
  EXPECT_EQ(Verdict(*snapshot), expected) << "If the change is meant, run tools/snapshots.py and review the diff.";
  EXPECT_EQ(Verdict(ParseSnapshot(SerializeSnapshot(*snapshot)).value()), expected);
}

// The kind of each finding, with the ranks that it blames.
std::string Blame(const Snapshot& snapshot) {
  std::string blame;
  for (const Finding& finding : Analyze(snapshot, snapshot.threshold_ns).findings) {
    std::multiset<int> ranks;
    for (const Entry& culprit : finding.culprits) ranks.insert(culprit.rank.value_or(-1));
    absl::StrAppend(&blame, NameOf(finding.kind), " ", finding.cause, " ", absl::StrJoin(ranks, ","), ";");
  }
  return blame;
}

TEST_P(Saved, BlamesTheSameWithEachRankOnAHostOfItsOwn) {
  const Snapshot whole = ParseSnapshot(Read(GetParam())).value();
  std::vector<Snapshot> parts;
  for (const Rank& rank : whole.looks.back().ranks) {
    if (rank.state != Rank::State::kLive) continue;
    std::set<int> pids = {rank.pid};
    for (const Process& process : whole.looks.back().processes) {
      if (process.parent_pid == rank.pid || (process.zombie && parts.empty())) pids.insert(process.pid);
    }
    parts.push_back(Subset(whole, pids));
    parts.back().host = absl::StrCat("host", rank.rank);
    // A real one would have no record of the others.
    for (Look& look : parts.back().looks) {
      std::erase_if(look.ranks, [](const Rank& other) { return other.state == Rank::State::kUnseen; });
      for (Rank& other : look.ranks) other.job = "tcp:host0:29500";
      for (Group& group : look.groups) group.job = "tcp:host0:29500";
    }
  }
  if (parts.empty()) parts = {whole, whole};
  EXPECT_EQ(Blame(Merge(parts, whole.threshold_ns)), Blame(whole));
}

// Changes values and not bytes, so that most rounds get past the parser and into the analysis.
TEST_P(Saved, IsRefusedOrJudgedWhenItsValuesAreChanged) {
  using Json = nlohmann::json;
  Json file = Json::parse(Read(GetParam()));
  const Json values = {0,     1,       2,      3,         -1,      1ULL << 61,    true,
                       false, nullptr, "gone", "process", "guess", Json::array(), Json::object()};
  std::mt19937 random(1);
  int judged = 0;
  for (int round = 0; round < 60; ++round) {
    Json* node = &file["looks"];
    while (node->is_structured() && !node->empty()) {
      node = &*std::next(node->begin(), static_cast<int>(random() % node->size()));
    }
    const Json old = std::exchange(*node, values[random() % values.size()]);
    const absl::StatusOr<Snapshot> snapshot = ParseSnapshot(file.dump());
    if (!snapshot.ok()) {
      *node = old;
      continue;
    }
    ++judged;
    const Report report = Analyze(snapshot->looks.back(), snapshot->looks.back(), snapshot->threshold_ns);
    EXPECT_TRUE(Json::accept(RenderJson(report, true)));
    EXPECT_FALSE(Verdict(*snapshot).empty());
    EXPECT_THAT(RenderDot(report), HasSubstr("digraph"));
    if (round % 10 == 0) {
      EXPECT_THAT(RenderHtml(report, ProfileOf(*snapshot, /*wall=*/true), "", true), HasSubstr("</html>"));
    }
  }
  EXPECT_GT(judged, 0);
}

INSTANTIATE_TEST_SUITE_P(Files, Saved, testing::ValuesIn(SavedSnapshots()), [](const auto& info) {
  return info.param.parent_path().filename().string() + "_" + info.param.stem().string();
});

TEST(SavedOnSeveralHosts, GiveTheirExpectedReport) {
  int jobs = 0;
  for (const auto& folder : std::filesystem::directory_iterator(TEST_DATA "/hosts")) {
    if (!folder.is_directory()) continue;
    std::vector<Snapshot> snapshots;
    for (const auto& file : std::filesystem::directory_iterator(folder)) {
      snapshots.push_back(ParseSnapshot(Read(file)).value());
    }
    EXPECT_EQ(Verdict(Merge(snapshots, snapshots.at(0).threshold_ns)), Read(Path(folder).replace_extension(".txt")));
    ++jobs;
  }
  EXPECT_GT(jobs, 0);
}

std::string Problem(const std::string& text) { return std::string(ParseSnapshot(text).status().message()); }

TEST(Damaged, EachGetsItsOwnMessage) {
  const std::string whole = Read(SavedSnapshots().at(0));
  EXPECT_THAT(Problem(""), HasSubstr("empty"));
  EXPECT_THAT(Problem(whole.substr(0, whole.size() / 2)), HasSubstr("cut short"));
  EXPECT_THAT(Problem("Traceback"), HasSubstr("no snapshot"));
  EXPECT_THAT(Problem("[1]"), HasSubstr("not a torchbpf snapshot"));
  EXPECT_THAT(Problem(std::string(1'000'000, '[')), HasSubstr("nests too deeply"));
  EXPECT_THAT(Problem(R"({"schema": 1, "findings": []})"), HasSubstr("a report, not a snapshot"));
  EXPECT_THAT(Problem(R"({"format": "torchbpf-snapshot", "version": 999})"), HasSubstr("Upgrade"));
  EXPECT_THAT(Problem(R"({"format": "torchbpf-snapshot", "version": 1})"), HasSubstr("fewer than two looks"));
  EXPECT_THAT(Problem(R"({"format": "torchbpf-snapshot", "version": 1, "looks": [{"time_ns": "x"}]})"),
              HasSubstr("looks: time_ns"));
  EXPECT_EQ(Problem("\xef\xbb\xbf" + whole + "\r\n"), "");
}

}  // namespace
}  // namespace torchbpf
