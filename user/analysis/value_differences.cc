#include "analysis/value_differences.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "analysis/location.h"
#include "analysis/rank_values.h"
#include "base/text.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxDifferingValues = 4;
constexpr int64_t kLargestCount = 100'000'000;  // Seeds, hashes, addresses and times are larger.

// What makes a value telling. Only their sums are compared.
constexpr int kNamedByBranch = 100;
constexpr int kPerStepOfUse = 10;
constexpr int kInUserFrame = 20;
constexpr int kInPartingFrame = 10;
constexpr int kIsASize = 10;
constexpr int kSplitsAsPathsDo = 15;
constexpr int kPerAttribute = -5;
constexpr int kUnlikeOnAll = -15;
constexpr int kMayRestateRank = -25;
constexpr int kLeastTelling = -20;

int StepsIn(absl::string_view path) {
  return static_cast<int>(std::ranges::count(path, '.') + std::ranges::count(path, '['));
}

// How many attributes lie between. Nothing if `path` does not go through `root`.
std::optional<int> StepsBelow(absl::string_view root, absl::string_view path) {
  const bool below =
      absl::StartsWith(path, root) && (path.size() == root.size() || absl::StrContains(".[", path[root.size()]));
  return below ? std::optional(StepsIn(path.substr(root.size()))) : std::nullopt;
}

// `self` alone says nothing of which of its attributes a line has to do with.
std::optional<int> StepsFrom(const Named& line, int call, absl::string_view path) {
  std::optional<int> least;
  for (const std::string& root : line.paths) {
    const std::optional<int> steps = call == line.call && root != "self" ? StepsBelow(root, path) : std::nullopt;
    if (steps) least = std::min(*steps, least.value_or(*steps));
  }
  return least;
}

std::optional<int64_t> NumberIn(absl::string_view text) {
  int64_t number = 0;
  return absl::SimpleAtoi(text, &number) ? std::optional(number) : std::nullopt;
}

// The number itself, or that within its host.
bool EqualsRank(const std::vector<ValueOnRanks>& values) {
  const auto count = static_cast<int>(values.size());
  return std::ranges::all_of(values, [&](const ValueOnRanks& value) {
    return std::ranges::all_of(
        value.ranks, [&](int rank) { return NumberIn(value.text) == rank || NumberIn(value.text) == rank % count; });
  });
}

bool SinglesOutFirstRank(const std::vector<ValueOnRanks>& values) {
  return values.size() == 2 && IsOneOf(values[0].text, {"True", "False"}) && values[0].ranks == std::vector{0};
}

// Equal for two counters that are a constant apart.
std::string PatternOf(const std::vector<ValueOnRanks>& values) {
  std::string pattern;
  for (const ValueOnRanks& value : values) {
    const std::optional<int64_t> number = NumberIn(value.text);
    const std::optional<int64_t> first = NumberIn(values[0].text);
    const bool counts = number && first && *number >= 0 && *first >= 0;
    absl::StrAppend(&pattern, counts ? absl::StrCat(*number - *first) : value.text, "@", value.ranks[0], "x",
                    value.ranks.size(), " ");
  }
  return pattern;
}

bool IsLarge(const ValueOnRanks& value) {
  const int64_t number = NumberIn(value.text).value_or(0);
  return number > kLargestCount || number < -kLargestCount;
}

}  // namespace

bool NamesARank(const Rules& rules, absl::string_view path) {
  return rules.Lists(NameList::kRankNames, absl::AsciiStrToLower(path.substr(path.rfind('.') + 1)));
}

// Inside the frame where they part, two sides may be in one function for different purposes.
void ValueDifferences::AddChunks(const InspectionIndex& job, const Side& side, std::vector<Chunk>& chunks) {
  const int parting = side.FrameOf(paths_.last_shared.value_or(-1));
  absl::flat_hash_map<const Value*, size_t> shared;  // The places of the values that several chunks have.
  const auto add = [&](const Interned<Value>& interned, Chunk& chunk) {
    const Value& value = *interned;
    if (const auto known = shared.find(&value); known != shared.end()) {
      chunk.values.emplace_back(known->second, &value);
      return;
    }
    const int call = side.CallAt(value.frame);
    if (call < 0 || (parting >= 0 && value.frame > parting) || value.aspect.IsOneOf({Aspect::kLocal, Aspect::kPlace}) ||
        !value.aspect.IsKnown()) {
      return;
    }
    const auto [slot, is_new] = indices_.try_emplace({call, value.path, value.aspect.name()}, compared_.size());
    if (is_new) compared_.push_back({call, &value, side.frames[value.frame]});
    if (interned.use_count() > 1) shared[&value] = slot->second;
    chunk.values.emplace_back(slot->second, &value);
  };
  absl::flat_hash_map<const void*, size_t> known;
  // The chunks of the last rank, which are mostly the next one's.
  std::vector<std::pair<const void*, size_t>> previous;
  for (size_t i = 0; i < side.threads.size(); ++i) {
    const Values& values = job.thread(side.threads[i]).values;
    ranks_ += values.empty() ? 0 : 1;
    previous.resize(values.chunks().size());
    for (auto same = previous.begin(); const SharedList<Interned<Value>>& part : values.chunks()) {
      if (same->first != part.begin()) *same = *known.try_emplace(part.begin(), chunks.size()).first;
      if (same->second == chunks.size()) {
        Chunk& chunk = chunks.emplace_back();
        chunk.values.reserve(part.size());
        for (const Interned<Value>& value : part) add(value, chunk);
      }
      chunks[(same++)->second].ranks.push_back(side.ranks[i]);
    }
  }
}

ValueDifferences::ValueDifferences(const InspectionIndex& job, const RankPaths& paths,
                                   const std::optional<UnevenLoop>& rounds, const Rules& rules)
    : paths_(paths), rules_(rules) {
  std::vector<Chunk> chunks;
  for (const Side& side : paths.sides) AddChunks(job, side, chunks);
  for (const Chunk& chunk : chunks) {
    for (const auto& [index, value] : chunk.values) {
      Compared& compared = compared_[index];
      compared.ranks += chunk.ranks.size();
      compared.use = std::max(compared.use, value->use);
      compared.differs = compared.differs || value->text != compared.value->text;
      compared.is_rank = compared.is_rank && chunk.ranks.size() == 1 && NumberIn(value->text) == chunk.ranks[0];
    }
  }
  for (Compared& compared : compared_) compared.is_rank = compared.is_rank && NamesARank(rules, compared.value->path);
  std::map<size_t, RanksByValue> differing;
  for (const Chunk& chunk : chunks) {
    for (const auto& [index, value] : chunk.values) {
      if (!compared_[index].differs || compared_[index].is_rank) continue;
      std::ranges::copy(chunk.ranks, std::back_inserter(differing[index][value->text]));
    }
  }
  for (auto& [index, ranks_by_value] : differing) {
    Compared& compared = compared_[index];
    compared.values = RarestFirst(std::move(ranks_by_value));
    if (rounds && compared.value->aspect == Aspect::kValue && !NamesARank(rules, compared.value->path)) {
      compared.offset = rounds->OffsetOf(compared.values);
    }
  }
}

bool ValueDifferences::TestsRank(const std::vector<std::string>& paths) const {
  return std::ranges::any_of(paths, [&](const std::string& path) { return NamesARank(rules_, path); });
}

bool ValueDifferences::AnyDiffers(const Named& line) const {
  return std::ranges::any_of(compared_, [&](const Compared& compared) {
    return compared.differs && !compared.offset && StepsFrom(line, compared.call, compared.value->path).value_or(2) < 2;
  });
}

bool ValueDifferences::AllAgree(const Named& line) const {
  return !line.paths.empty() && std::ranges::all_of(line.paths, [&](const std::string& path) {
    const auto found = indices_.find({line.call, path, RowOf(Aspect::kValue).name});
    const Compared* compared = found != indices_.end() ? &compared_[found->second] : nullptr;
    return compared != nullptr && (!compared->differs || compared->offset) && compared->ranks == ranks_ && ranks_ > 1;
  });
}

// A library's other numbers may be anything, such as ids and descriptors, unless the code where the ranks part uses
// them.
bool ValueDifferences::IsInternal(const Compared& compared) const {
  const std::string& path = compared.value->path;
  const bool theirs = compared.frame->user ? absl::StrContains(absl::StripPrefix(path, "self."), "._")
                                           : compared.call != paths_.last_shared || compared.use == Use::kNone;
  return theirs && !rules_.Lists(NameList::kWorkNames, absl::AsciiStrToLower(path));
}

int ValueDifferences::ScoreOf(const Compared& compared) const {
  const std::vector<ValueOnRanks>& values = compared.values;
  std::vector<int> odd = paths_.sides[0].ranks;
  std::ranges::sort(odd);
  int score = kPerAttribute * StepsIn(compared.value->path);
  if (compared.frame->user || compared.call == paths_.last_shared) {
    score += kPerStepOfUse * static_cast<int>(compared.use);
  }
  if (compared.frame->user) score += kInUserFrame;
  if (compared.call == paths_.last_shared) score += kInPartingFrame;
  if (compared.value->aspect.IsOneOf({Aspect::kLength, Aspect::kShape})) score += kIsASize;
  if (std::ranges::count(values, odd, &ValueOnRanks::ranks) > 0 && values.size() == 2) score += kSplitsAsPathsDo;
  if (values.size() > 2 && values.size() == compared.ranks) score += kUnlikeOnAll;
  if ((EqualsRank(values) || SinglesOutFirstRank(values)) && compared.use != Use::kOnLine) score += kMayRestateRank;
  return score;
}

std::vector<ValueDifferences::Ranked> ValueDifferences::Best(const std::vector<Named>& lines) const {
  struct Candidate {
    int score = 0;
    bool named = false;
    const Compared* compared = nullptr;
  };
  std::vector<Candidate> candidates;
  for (const Compared& compared : compared_) {
    if (compared.is_rank) continue;
    // The loop's own variable counts its items from 0 or from 1.
    if (!compared.differs || compared.offset == 0 || compared.offset == -1 || compared.value->path == "_") continue;
    // With two ranks, any flag that differs looks like a rank's number. Then its name has to tell.
    const bool equals_rank = EqualsRank(compared.values);
    const bool may_restate = equals_rank || SinglesOutFirstRank(compared.values);
    if ((equals_rank && compared.ranks > 2 && compared.values.size() > 2) ||
        (may_restate && NamesARank(rules_, compared.value->path))) {
      continue;
    }
    int steps = std::numeric_limits<int>::max();
    for (const Named& line : lines) {
      steps = std::min(steps, StepsFrom(line, compared.call, compared.value->path).value_or(steps));
    }
    const bool named = steps < 2;
    if (!named && (std::ranges::any_of(compared.values, IsLarge) || IsInternal(compared))) continue;
    const int score = ScoreOf(compared) + (named ? kNamedByBranch / (steps + 1) : 0);
    if (score >= kLeastTelling) candidates.push_back({score, named, &compared});
  }
  std::ranges::stable_sort(candidates, std::greater(), &Candidate::score);
  std::vector<Ranked> best;
  std::set<std::string> patterns;
  for (const auto& [score, named, compared] : candidates) {
    // The user's own variables each mean something, even where two run in step.
    const Value& value = *compared->value;
    const bool own = compared->frame->user && StepsIn(value.path) == 0 && value.aspect == Aspect::kValue;
    const bool repeats = !patterns.insert(PatternOf(compared->values)).second;
    const auto same_name = [&](const Ranked& other) { return other.reason.name == value.Name(); };
    if ((repeats && !own) || std::ranges::any_of(best, same_name)) continue;
    best.push_back({{absl::StrCat("`", value.Name(), "` is ", ValuesInWords(compared->values), ", in ",
                                  FunctionInWords(*compared->frame)),
                     "value", *compared->frame, value.Name(), compared->values},
                    named});
    if (best.size() == kMaxDifferingValues) break;
  }
  return best;
}

}  // namespace torchbpf
