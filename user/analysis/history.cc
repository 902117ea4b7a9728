#include "analysis/history.h"

#include <algorithm>
#include <map>
#include <span>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "analysis/operations.h"
#include "analysis/rank_values.h"
#include "base/paths.h"
#include "base/rank_text.h"
#include "base/text.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxGroups = 2;
constexpr size_t kMaxCompared = 256;

using Classes = std::vector<HistoryClass>;
// What each class of members issued as one collective, in the order of the classes. Null where that is not known.
using OfMembers = std::vector<const Operation*>;

// The latest collectives that are known of all members, without a gap.
struct Record {
  int64_t first = 0;
  std::vector<OfMembers> collectives;
};

OfMembers IssuedAs(const Classes& classes, int64_t sequence) {
  OfMembers issued;
  issued.reserve(classes.size());
  for (const HistoryClass& alike : classes) {
    const Operation* operation = FindOperation(*alike.first, sequence, /*also_recent=*/true);
    issued.push_back(operation != nullptr && operation->kind != CollectiveKind::kAny ? operation : nullptr);
  }
  return issued;
}

Record RecordUpTo(const Classes& classes, int64_t last) {
  Record record{.first = last + 1};
  while (record.first > 1 && record.collectives.size() < kMaxCompared) {
    OfMembers issued = IssuedAs(classes, record.first - 1);
    if (std::ranges::count(issued, nullptr) > 0) break;
    record.collectives.push_back(std::move(issued));
    --record.first;
  }
  std::ranges::reverse(record.collectives);
  return record;
}

// Each is held against all that is known from those before it, as any of them may lack a detail.
bool AllMatch(const OfMembers& issued) {
  Operation known;
  for (const Operation* operation : issued) {
    if (FamilyOf(operation->kind) != FamilyOf(issued[0]->kind)) return false;
    known.kind = operation->kind;
    if (!Match(known, *operation)) return false;
    if (operation->count) known.count = operation->count;
    if (operation->root) known.root = operation->root;
    if (known.dtype.empty()) known.dtype = operation->dtype;
  }
  return true;
}

// The lines from which every member has made a call.
absl::flat_hash_set<absl::string_view> CommonSites(const Classes& classes) {
  absl::flat_hash_map<absl::string_view, size_t> users;
  absl::flat_hash_set<absl::string_view> common;
  for (size_t index = 0; index < classes.size(); ++index) {
    const Member& member = *classes[index].first;
    for (const std::span<const Operation> operations : {std::span(member.recent), std::span(member.pending)}) {
      for (const Operation& operation : operations) {
        size_t& count = users[operation.site];
        if (count == index && ++count == classes.size()) common.insert(operation.site);
      }
    }
  }
  return common;
}

// A program may give each side of a collective a line of its own, as for the root of a broadcast. So lines differ only
// where one of them is a line that all ranks use.
bool SitesDiffer(const OfMembers& issued, const absl::flat_hash_set<absl::string_view>& common) {
  const auto shared = std::ranges::find_if(
      issued, [&](const Operation* operation) { return !operation->site.empty() && common.contains(operation->site); });
  return shared != issued.end() && std::ranges::any_of(issued, [&](const Operation* operation) {
           return !operation->site.empty() && operation->site != (*shared)->site;
         });
}

std::string CallInWords(const Operation& operation) {
  return absl::StrCat(CallName(operation), OperationDetails(operation), operation.site.empty() ? "" : " from ",
                      operation.site);
}

// Such as "all_reduce (float32 x 17) from train.py:34". The rarest first.
std::vector<ValueOnRanks> VariantsOf(const Classes& classes, const OfMembers& issued) {
  RanksByValue ranks;
  for (size_t index = 0; index < issued.size(); ++index) {
    if (issued[index] == nullptr) continue;
    std::ranges::copy(classes[index].ranks, std::back_inserter(ranks[CallInWords(*issued[index])]));
  }
  return RarestFirst(ranks);
}

// A site has only the file's name. The stacks of the rank that made the call may have its path.
std::optional<Frame> FrameAt(const InspectionIndex& job, const Group& group, int64_t sequence, int rank) {
  const Member& member = *std::ranges::find(group.members, rank, &Member::rank);
  const std::string& text = FindOperation(member, sequence, /*also_recent=*/true)->site;
  const size_t colon = text.rfind(':');
  Frame site{.file = text.substr(0, colon), .python = true, .user = true};
  if (colon == std::string::npos || !absl::SimpleAtoi(text.substr(colon + 1), &site.line)) return std::nullopt;
  const int main = job.FindThread(job.PidOfRank(group.job, rank));
  if (main < 0 || !job.thread(main).stack) return site;
  const std::vector<Frame>& stack = *job.thread(main).stack;
  const auto same_file =
      std::ranges::find_if(stack, [&](const Frame& frame) { return frame.user && Basename(frame.file) == site.file; });
  if (same_file != stack.end()) site.file = same_file->file;
  return site;
}

std::optional<Reason> EarlierDifference(const InspectionIndex& job, const Group& group, const Classes& classes,
                                        const Record& record) {
  const absl::flat_hash_set<absl::string_view> common = CommonSites(classes);
  const auto differing = std::ranges::find_if(
      record.collectives, [&](const OfMembers& issued) { return !AllMatch(issued) || SitesDiffer(issued, common); });
  if (differing == record.collectives.end()) return std::nullopt;
  const int64_t sequence = record.first + (differing - record.collectives.begin());
  const bool finished = std::ranges::all_of(group.members, [&](const Member& member) {
    return !member.completion_unknown && FindOperation(member, sequence, /*also_recent=*/false) == nullptr;
  });
  const std::vector<ValueOnRanks> variants = VariantsOf(classes, *differing);
  const std::string since = record.first > 1 ? absl::StrCat(", whose record begins at #", record.first, ",") : "";
  return Reason{absl::StrCat("The first collective to differ on group ", group.name, since, " is #", sequence,
                             finished ? ", which has finished: " : ": ", ValuesInWords(variants)),
                "history", FrameAt(job, group, sequence, variants[0].ranks[0])};
}

// Of the collectives up to `last`, of which `record` has those that were compared.
std::string Agreement(const Group& group, const Record& record, int64_t last) {
  const std::string who = group.members.size() == group.ranks.size()
                              ? "All ranks"
                              : absl::StrCat("The ", group.members.size(), " ranks that were read");
  const std::string collectives = absl::StrCat(Count(last, "collective"), " on group ", group.name);
  if (record.first == 1 && last == 1) return absl::StrCat(who, " issued the same collective on group ", group.name);
  if (record.first == 1) return absl::StrCat(who, " issued the same ", collectives);
  const size_t compared = record.collectives.size();
  return absl::StrCat(who, " had issued ", collectives,
                      compared == 0   ? ""
                      : compared == 1 ? ", and the last is the same on all"
                                      : absl::StrCat(", and the last ", compared, " are the same on all"));
}

std::optional<Reason> ReasonIn(const InspectionIndex& job, const Group& group, int64_t awaited) {
  const int64_t last = std::min(awaited - 1, std::ranges::min_element(group.members, {}, &Member::issued)->issued);
  if (last <= 0) return std::nullopt;
  const Classes classes = ClassesByHistory(group);
  const Record record = RecordUpTo(classes, last);
  if (std::optional<Reason> earlier = EarlierDifference(job, group, classes, record)) return earlier;
  const std::string agreement = Agreement(group, record, last);
  OfMembers next = IssuedAs(classes, last + 1);
  const std::vector<ValueOnRanks> variants = VariantsOf(classes, next);
  std::erase(next, nullptr);
  if (!next.empty() && (!AllMatch(next) || SitesDiffer(next, CommonSites(classes)))) {
    return Reason{absl::StrCat(agreement, ". #", last + 1, " is ", ValuesInWords(variants)), "history"};
  }
  if (record.collectives.empty()) return std::nullopt;
  const std::vector<ValueOnRanks> latest = VariantsOf(classes, record.collectives.back());
  return Reason{
      absl::StrCat(agreement, ". #", last, " was ", latest.size() == 1 ? latest[0].text : ValuesInWords(latest)),
      "history"};
}

bool IsComparable(const Group& group) {
  return group.exact && !group.uncounted && group.members.size() > 1 &&
         std::ranges::none_of(group.members, &Member::counts_transfers);
}

}  // namespace

std::vector<Reason> HistoryReasons(const InspectionIndex& job, const Cause& cause) {
  if (cause.kind == FindingKind::kAbandoned || cause.by_network) return {};
  std::vector<std::pair<int, int64_t>> awaited;  // Groups, each with the first collective that is waited for.
  for (const std::vector<int>* threads : {&cause.evidence, &cause.culprits, &cause.waiters}) {
    for (const int index : *threads) {
      if (!job.WaitsInGroup(index)) continue;
      const GroupWait& wait = *job.Awaited(index)->in_group;
      if (wait.joining || wait.operation.sequence <= 0) continue;
      const auto known = std::ranges::find(awaited, wait.group, &std::pair<int, int64_t>::first);
      if (known != awaited.end()) {
        known->second = std::min(known->second, wait.operation.sequence);
      } else if (awaited.size() < kMaxGroups) {
        awaited.emplace_back(wait.group, wait.operation.sequence);
      }
    }
  }
  std::vector<Reason> reasons;
  for (const auto& [index, sequence] : awaited) {
    const Group& group = job.inspection().groups[index];
    if (!IsComparable(group)) continue;
    if (std::optional<Reason> reason = ReasonIn(job, group, sequence)) reasons.push_back(*std::move(reason));
  }
  return reasons;
}

}  // namespace torchbpf
