// Snapshots of real hangs, saved in each released format, and damaged ones.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidjson/document.h>
#include <rapidjson/stringbuffer.h>
#include <rapidjson/writer.h>

#include <filesystem>
#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "analysis/analysis.h"
#include "analysis/profile.h"
#include "base/files.h"
#include "cluster/idle_threads.h"
#include "cluster/merge.h"
#include "report/graph.h"
#include "report/html.h"
#include "report/json.h"
#include "report/text.h"
#include "slow/verdict.h"
#include "snapshot/runs.h"
#include "snapshot/snapshot_file.h"
#include "snapshot/subset.h"
#include "torchbpf/names.h"

namespace torchbpf {
namespace {

using Path = std::filesystem::path;
using testing::HasSubstr;

std::string Read(const Path& path) { return ReadFile(path, kMaxSnapshotSize).value(); }

std::string Verdict(const Snapshot& snapshot) { return RenderText(Judge(snapshot), {}); }

// The test's own reading, which refuses what is not UTF-8.
rapidjson::Document Parse(const std::string& text) {
  rapidjson::Document json;
  EXPECT_FALSE(json.Parse<rapidjson::kParseValidateEncodingFlag>(text.c_str()).HasParseError()) << text;
  return json;
}

std::string Dump(const rapidjson::Value& json) {
  rapidjson::StringBuffer text;
  rapidjson::Writer<rapidjson::StringBuffer> writer(text);
  json.Accept(writer);
  return text.GetString();
}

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
  for (const Rank& rank : whole.inspections.back().ranks) {
    if (rank.state != Rank::State::kLive) continue;
    std::set<int> pids = {rank.pid};
    for (const Process& process : whole.inspections.back().processes) {
      const bool is_rank = std::ranges::count(whole.inspections.back().ranks, process.pid, &Rank::pid) > 0;
      if ((process.parent_pid == rank.pid && !is_rank) || (process.zombie && parts.empty())) pids.insert(process.pid);
    }
    parts.push_back(Subset(whole, pids));
    parts.back().host = absl::StrCat("host", rank.rank);
    // A real one would have no record of the others.
    for (Inspection& inspection : parts.back().inspections) {
      std::erase_if(inspection.ranks, [](const Rank& other) { return other.state == Rank::State::kUnseen; });
      for (Rank& other : inspection.ranks) other.job = StoreId::Tcp("host0", 29500);
      for (Group& group : inspection.groups) group.job = StoreId::Tcp("host0", 29500);
    }
  }
  if (parts.empty()) parts = {whole, whole};
  EXPECT_EQ(Blame(Merge(parts, whole.threshold_ns)), Blame(whole));
}

// Changes values and not bytes, so that most rounds get past the parser and into the analysis.
TEST_P(Saved, IsRefusedOrJudgedWhenItsValuesAreChanged) {
  rapidjson::Document file = Parse(Read(GetParam()));
  const rapidjson::Document values =
      Parse(R"([0, 1, 2, 3, -1, 2305843009213693952, true, false, null, "gone", "process", "guess", [], {}])");
  std::mt19937 random(1);
  int judged = 0;
  for (int round = 0; round < 60; ++round) {
    rapidjson::Value* node = &file["looks"];
    while ((node->IsArray() && !node->Empty()) || (node->IsObject() && !node->ObjectEmpty())) {
      node = node->IsArray() ? &(*node)[random() % node->Size()]
                             : &node->MemberBegin()[static_cast<int>(random() % node->MemberCount())].value;
    }
    rapidjson::Value other(values[random() % values.Size()], file.GetAllocator());
    node->Swap(other);
    const absl::StatusOr<Snapshot> snapshot = ParseSnapshot(Dump(file));
    if (!snapshot.ok()) {
      node->Swap(other);
      continue;
    }
    ++judged;
    const Report report = Analyze(snapshot->inspections.back(), snapshot->inspections.back(), snapshot->threshold_ns);
    EXPECT_TRUE(Parse(RenderJson(report, true)).IsObject());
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

std::string Everything(const Snapshot& snapshot, bool all_threads) {
  const Report report = Judge(snapshot);
  return RenderText(report, {.all_threads = all_threads}) + RenderJson(report, all_threads);
}

TEST(EverySavedCase, GivesTheSameReportWhenItIsSavedAgainAndWhenItsIdleThreadsAreFolded) {
  int folded = 0;
  std::vector<Path> paths = SavedSnapshots();
  for (const auto& entry : std::filesystem::directory_iterator(TEST_DATA "/corpus")) {
    if (entry.path().extension() == ".xz") paths.push_back(entry.path());
  }
  for (const Path& path : paths) {
    const Snapshot saved = ParseSnapshot(Read(path)).value();
    const std::string again = SerializeSnapshot(saved);
    Snapshot copy = ParseSnapshot(again).value();
    EXPECT_TRUE(SerializeSnapshot(copy) == again) << path;
    EXPECT_TRUE(Everything(copy, true) == Everything(saved, true)) << path;
    FoldIdleThreads(copy);
    folded += copy.inspections.back().folded_threads;
    EXPECT_EQ(Everything(copy, false), Everything(saved, false)) << path;
  }
  EXPECT_GT(folded, 1000);
}

std::string AsRuns(const std::vector<uint64_t>& numbers) {
  JsonWriter json;
  WriteRuns(numbers, json);
  std::string text = std::move(json).Finish();
  EXPECT_EQ(ReadRuns(Parse(text), numbers.size()), numbers);
  EXPECT_EQ(ReadRuns(Parse(text), numbers.size() + 1), std::nullopt);
  return text;
}

TEST(Runs, HoldAnyNumbersAndWhatRepeatsOnlyOnce) {
  AsRuns({});
  AsRuns({~uint64_t{0}, 0, uint64_t{1} << 63, 1, 1, 1, 1});
  EXPECT_EQ(AsRuns({7, 8, 9, 10, 11}), "[7,[1,4]]\n");
  const std::vector<uint64_t> rank = {3, 14, 15, 92, 65, 35};
  std::vector<uint64_t> ranks;
  while (ranks.size() < 6000) std::ranges::copy(rank, std::back_inserter(ranks));
  EXPECT_EQ(AsRuns(ranks), "[3,11,1,77,-27,-30,[0,5994,6]]\n");
  for (const char* bad : {"[[1,2,0]]", "[[1,3]]", "[[1],1]", "[1.5,1]", "{}"}) {
    EXPECT_EQ(ReadRuns(Parse(bad), 2), std::nullopt) << bad;
  }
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
  EXPECT_THAT(Problem(R"({"format": "torchbpf-snapshot", "version": 1})"), HasSubstr("fewer than two inspections"));
  EXPECT_THAT(Problem(R"({"format": "torchbpf-snapshot", "version": 1, "looks": [{"time_ns": "x"}]})"),
              HasSubstr("looks: time_ns"));
  EXPECT_THAT(Problem(" \n"), HasSubstr("empty"));
  EXPECT_THAT(Problem("{\"format\":\"torch\n"), HasSubstr("cut short"));
  EXPECT_THAT(Problem("[1,?,3]"), HasSubstr("breaks at byte 4."));
  EXPECT_THAT(Problem(whole + '\0' + whole), HasSubstr(absl::StrCat("breaks at byte ", whole.size() + 1, ".")));
  EXPECT_EQ(Problem("\xef\xbb\xbf" + whole + "\r\n"), "");
}

TEST(InvalidUtf8, IsReplacedInWhatIsWrittenAndKeptInWhatIsRead) {
  Snapshot snapshot = ParseSnapshot(Read(SavedSnapshots().at(0))).value();
  snapshot.host = "数\xff|\xed\xa0\x80|\"\x1b\xe6";
  const char* replaced = "数\ufffd|\ufffd\ufffd\ufffd|\"\x1b\ufffd";
  EXPECT_STREQ(Parse(SerializeSnapshot(snapshot))["host"].GetString(), replaced);
  EXPECT_STREQ(Parse(RenderJson({.hosts = {snapshot.host}}, false))["hosts"][0].GetString(), replaced);

  snapshot.host = "cafe";
  std::string file = SerializeSnapshot(snapshot);
  file.replace(file.find("\"cafe\""), 6, "\"caf\xe9\"");
  EXPECT_EQ(ParseSnapshot(file).value().host, "caf\xe9");
}

TEST(FindSnapshot, TakesItFromAmongOtherOutputWhateverTheOrderOfItsKeys) {
  const std::string released = Read(SavedSnapshots().at(0));
  const std::string reordered = R"({"arch":{"name":"x86_64"},)" + released.substr(1);
  for (const std::string& file : {released, reordered, SerializeSnapshot(ParseSnapshot(released).value())}) {
    for (const char* before : {"", "Welcome\n", "{\"format\":\"motd\"}\n", "${HOME} {\"quota\":{}} {"}) {
      EXPECT_EQ(FindSnapshot(absl::StrCat(before, file, "logout\n")), file) << before;
    }
    EXPECT_EQ(Problem(file), "");
  }
  EXPECT_EQ(FindSnapshot("{\"format\":\"motd\"}\n"), "");
  EXPECT_EQ(FindSnapshot("no \"torchbpf-snapshot\" here {}"), "");
}

TEST(SerializeSnapshot, StartsWithWhatTheReleasedGatherSearchesFor) {
  EXPECT_THAT(SerializeSnapshot({}), testing::StartsWith("{\"format\":"));
}

}  // namespace
}  // namespace torchbpf
