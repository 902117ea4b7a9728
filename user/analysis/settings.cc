#include "analysis/settings.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "analysis/describe.h"
#include "analysis/operations.h"
#include "analysis/rank_values.h"
#include "base/rank_text.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxDifferences = 3;
constexpr const char* kUnset = "not set";

// The first thread that waits for other ranks, or inside NCCL. -1 if there is none.
int FirstAmongRanks(const InspectionIndex& job, const Cause& cause) {
  for (const std::vector<int>* threads : {&cause.evidence, &cause.culprits, &cause.waiters}) {
    for (const int index : *threads) {
      const Resource* resource = job.Awaited(index);
      if (resource != nullptr && (resource->in_group || resource->kind == WaitKind::kNcclCall)) return index;
    }
  }
  return -1;
}

bool IsUnexplained(const InspectionIndex& job, const Cause& cause, const Finding& finding) {
  const auto over_tcp = [](const BrokenLink& link) { return !link.local.empty(); };
  const auto inside_nccl = [&](int index) {
    return job.Awaited(index) != nullptr && job.Awaited(index)->kind == WaitKind::kNcclCall;
  };
  const auto awaited_before = [&](int index) {
    const Resource* resource = job.Awaited(index);
    return resource != nullptr && resource->in_group &&
           HasFinishedItsLike(job.inspection().groups[resource->in_group->group], resource->in_group->operation);
  };
  return cause.kind == FindingKind::kStall && std::ranges::all_of(cause.culprits, inside_nccl) &&
         std::ranges::none_of(finding.broken_links, over_tcp) &&
         (cause.evidence.empty() || !awaited_before(cause.evidence[0]));
}

void BlameRanks(const std::vector<int>& ranks, Finding& finding) {
  std::vector<Entry> entries = std::exchange(finding.waiters, {});
  for (Entry& culprit : std::exchange(finding.culprits, {})) entries.push_back(std::move(culprit));
  for (Entry& entry : entries) {
    const bool odd = entry.rank && std::ranges::binary_search(ranks, *entry.rank);
    (odd ? finding.culprits : finding.waiters).push_back(std::move(entry));
  }
}

}  // namespace

const std::vector<SettingDifferences::Difference>& SettingDifferences::Of(const StoreId& store) {
  const auto [slot, is_new] = by_job_.try_emplace(store);
  if (!is_new) return slot->second;
  std::map<std::string, RanksByValue> settings;
  std::vector<std::pair<int, const std::vector<Setting>*>> environments;
  for (const Rank& rank : job_.inspection().ranks) {
    const Process* process = rank.job == store ? job_.FindProcess(rank.pid) : nullptr;
    if (process == nullptr) continue;
    if (!process->torch_version.empty()) settings["PyTorch's version"][process->torch_version].push_back(rank.rank);
    const Device* device = job_.FindDevice(rank.pid);
    if (device == nullptr) continue;
    if (!device->nccl_version.empty()) settings["NCCL's version"][device->nccl_version].push_back(rank.rank);
    if (device->settings) environments.emplace_back(rank.rank, &*device->settings);
  }
  std::set<std::string> names;
  for (const auto& [rank, environment] : environments) {
    for (const Setting& setting : *environment) names.insert(setting.name);
  }
  for (const std::string& name : names) {
    std::map<std::string, std::string> spellings;  // NCCL takes "Ring" and "RING" alike.
    for (const auto& [rank, environment] : environments) {
      const auto found =
          std::ranges::find_if(*environment, [&](const Setting& setting) { return setting.name == name; });
      const std::string value = found != environment->end() ? found->value : kUnset;
      settings[name][spellings.try_emplace(absl::AsciiStrToLower(value), value).first->second].push_back(rank);
    }
  }
  for (const auto& [name, ranks_by_value] : settings) {
    if (ranks_by_value.size() < 2 || slot->second.size() == kMaxDifferences) continue;
    std::vector<std::vector<int>> camps;
    for (const auto& [value, ranks] : ranks_by_value) camps.push_back(ranks);
    const std::vector<ValueOnRanks> values = RarestFirst(ranks_by_value);
    slot->second.push_back({{absl::StrCat(name, " is ", ValuesInWords(values)), "setting", std::nullopt, name, values},
                            OutsideMajority(std::move(camps))});
  }
  return slot->second;
}

void SettingDifferences::AddTo(const Cause& cause, Finding& finding) {
  const int index = FirstAmongRanks(job_, cause);
  if (index < 0) return;
  const auto own = std::ranges::find(job_.inspection().ranks, job_.thread(index).pid, &Rank::pid);
  if (own == job_.inspection().ranks.end() || Of(own->job).empty()) return;
  std::vector<std::string> names;
  std::vector<Reason> lines;
  std::set<int> odd;
  for (const Difference& difference : Of(own->job)) {
    names.push_back(difference.reason.name);
    lines.push_back(difference.reason);
    odd.insert(difference.odd_ranks.begin(), difference.odd_ranks.end());
  }
  const auto is_odd = [&](const Entry& entry) { return entry.rank && odd.contains(*entry.rank); };
  if (!IsUnexplained(job_, cause, finding) ||
      (std::ranges::none_of(finding.waiters, is_odd) && std::ranges::none_of(finding.culprits, is_odd))) {
    std::ranges::move(lines, std::back_inserter(finding.why));
    return;
  }
  const std::vector<int> ranks(odd.begin(), odd.end());
  BlameRanks(ranks, finding);
  finding = {.kind = FindingKind::kStall,
             .summary = absl::StrCat(InWords(names, "and"), names.size() == 1 ? " differs on " : " differ on ",
                                     FormatRanks(ranks)),
             .culprits = std::move(finding.culprits),
             .waiters = std::move(finding.waiters),
             .host_events = std::move(finding.host_events),
             .why = std::move(lines),
             .timeout_in_ns = finding.timeout_in_ns,
             .advice = {AdviceLine{Advice{"settings_differ"}}},
             .related = std::move(finding.related)};
}

}  // namespace torchbpf
