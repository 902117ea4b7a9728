#include "slow/losses.h"

#include <algorithm>
#include <set>
#include <span>

#include "analysis/location.h"
#include "base/sorted.h"
#include "slow/wastes.h"

namespace torchbpf {
namespace {

// A wait under this share of the usual one at its place is that of a rank which came last.
constexpr double kShortWait = 0.5;
// A rank is an offender if it does at least this share of the harm of the worst.
constexpr double kLeastOfWorst = 0.3;
// Every job pays for its transfers, so they are a finding only from this share on.
constexpr double kLeastNetworkLoss = 0.5;
// On a shared host, the same work takes that much longer on one CPU than on another.
constexpr double kUnevenCpus = 0.2;
constexpr double kMostLoss = 0.99;
// A wait for a GPU is timed by samples, and in shorter rounds their error would pass for uneven work.
constexpr Nanos kLeastSamplesInRound = 10;

using Line = std::pair<std::string, int>;

// The lower median, so that of two ranks the faster is the measure.
double Usual(std::vector<double> values) {
  const auto middle = values.begin() + (std::ssize(values) - 1) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

double MeanWait(const std::vector<Round>& rounds) {
  double total = 0;
  for (const Round& round : rounds) total += static_cast<double>(round.wait);
  return total / static_cast<double>(rounds.size());
}

// What sets the rounds in which a rank came last apart from its others. All are shares of its time.
struct Turns {
  std::map<std::pair<TimeUse, const Occupation*>, double> extra;  // What it did more of in them.
  double waited = 0;                                              // How much longer it waited in the others.
  std::map<std::string, double> transfer;  // By place: what it would wait in collectives if it were always last.
};

void AddTurns(const RankTime& rank, const std::string& place, const std::vector<Round>& rounds, Turns& turns) {
  const double mean = MeanWait(rounds);
  const auto last = [&](const Round& round) { return static_cast<double>(round.wait) < kShortWait * mean; };
  const auto count = static_cast<double>(rounds.size());
  const auto lasts = static_cast<double>(std::ranges::count_if(rounds, last));
  const auto duration = static_cast<double>(rank.duration);
  double least = lasts > 0 ? 0 : mean;
  for (const Round& round : rounds) least += last(round) ? static_cast<double>(round.wait) / lasts : 0;
  if (rounds[0].use == TimeUse::kCollective) turns.transfer[place] = least * count / duration;
  // The stages of a pipeline wait unevenly by design.
  if (lasts == 0 || rounds[0].use == TimeUse::kTransfer) return;
  turns.waited += (mean - least) * count / duration;
  const bool coarse = rounds[0].use != TimeUse::kCollective &&
                      rank.duration / std::ssize(rounds) / kLeastSamplesInRound < rank.timeline->sample_period_ns;
  for (const Round& round : rounds) {
    const double weight = last(round) ? 1 : -lasts / (count - lasts);
    for (const Slice& slice : std::span(rank.slices).subspan(round.first, round.end - round.first)) {
      if (slice.use == TimeUse::kSharedCpu || slice.use == TimeUse::kOversubscribed ||
          (coarse && RowOf(slice.use).loss == Loss::kExcess)) {
        continue;
      }
      turns.extra[{slice.use, slice.occupation}] += weight * rank.ShareOf(slice.duration);
    }
  }
}

class World {
 public:
  explicit World(const std::vector<RankTime>& ranks) : ranks_(ranks), turns_(ranks.size()), late_(ranks.size()) {
    for (size_t i = 0; i < ranks.size(); ++i) {
      for (const auto& [place, rounds] : ranks[i].rounds) AddTurns(ranks[i], place, rounds, turns_[i]);
      for (const auto& [what, share] : turns_[i].extra) late_[i][what.first] += share;
      for (const auto& [use, share] : late_[i]) all_late_[use] += share;
    }
    for (const TimeUseRow& row : kTimeUses) {
      std::vector<double> shares(ranks.size());
      std::ranges::transform(ranks, shares.begin(), [&](const RankTime& rank) { return At(rank.shares, row.value); });
      usual_[row.value] = row.loss == Loss::kAll ? 0 : Usual(std::move(shares));
    }
    busiest_ = std::ranges::max_element(ranks, {}, &RankTime::own) - ranks.begin();
  }

  // The job goes at the pace of the rank that has the most to do by itself.
  double PaceWithout(const std::set<TimeUse>& uses) const {
    double pace = 0;
    for (const RankTime& rank : ranks_) {
      double own = rank.own;
      for (const TimeUse use : uses) own -= Excess(rank, use);
      pace = std::max(pace, own);
    }
    return pace;
  }

  // What going from the pace `before` to the pace `after` gains, with the cause's part in the busiest rank's waits.
  std::optional<LostTime> LossTo(TimeUse use, double before, double after) {
    double all_late = 0;
    for (const auto& [other, share] : all_late_) all_late += std::max(share, 0.0);
    const double waited = turns_[busiest_].waited;
    const double late = std::max(At(all_late_, use), 0.0);
    const double in_turns = late > 0 ? waited * late / std::max(all_late, waited) : 0;
    LostTime loss{use, std::min(before - after + in_turns, kMostLoss), in_turns > (before - after) / 2};
    if (loss.share < kLeastLoss) return std::nullopt;
    std::vector<double> harm;
    for (size_t i = 0; i < ranks_.size(); ++i) {
      const double turn = late > 0 ? in_turns * At(late_[i], use) / late : 0;
      harm.push_back(std::clamp(ranks_[i].own - after, 0.0, Excess(ranks_[i], use)) + turn);
    }
    const double worst = std::ranges::max(harm);
    const std::map<Line, double> usual = UsualLines(use);
    for (size_t i = 0; i < ranks_.size(); ++i) {
      if (harm[i] < kLeastOfWorst * worst) continue;
      if (const std::optional<Offender> offender = WorstLine(i, use, loss.in_turns, usual)) {
        loss.offenders.push_back(*offender);
      }
    }
    loss.in_turns = loss.in_turns && loss.offenders.size() > 1;
    const auto has_own_work = [](const Offender& offender) { return 2 * offender.excess >= offender.share; };
    if (use == TimeUse::kCompute && loss.share < kUnevenCpus && std::ranges::none_of(loss.offenders, has_own_work)) {
      return std::nullopt;
    }
    return loss.offenders.empty() ? std::nullopt : std::optional(loss);
  }

  // What even the last rank waits, at the places that all ranks pass, while its own threads do not move the data.
  double NetworkShare() const {
    std::map<std::string, size_t> visitors;
    for (const Turns& turns : turns_) {
      for (const auto& [place, share] : turns.transfer) ++visitors[place];
    }
    double least = 1;
    for (size_t i = 0; i < ranks_.size(); ++i) {
      double total = -ranks_[i].ShareOf(ranks_[i].timeline->library_cpu_ns);
      for (const auto& [place, share] : turns_[i].transfer) total += visitors[place] == ranks_.size() ? share : 0;
      least = std::min(least, total);
    }
    return least;
  }

  // Ranks that are short of CPUs also keep each other waiting, so those waits shrink in proportion.
  LostTime LossToOversubscription() {
    LostTime loss{TimeUse::kOversubscribed};
    double after = 0;
    double most = 0;
    for (size_t i = 0; i < ranks_.size(); ++i) {
      const RankTime& rank = ranks_[i];
      const std::optional<Offender> offender = WorstLine(i, loss.use, /*in_turns=*/false, {});
      after = std::max(after, rank.own - (offender ? GainFromFewerThreads(rank) : 0));
      if (!offender) continue;
      loss.offenders.push_back(*offender);
      most = std::max(most, SpareCpuOf(rank));
    }
    if (!loss.offenders.empty()) loss.share = std::min({1 - after / ranks_[busiest_].own, most, kMostLoss});
    return loss;
  }

 private:
  double Excess(const RankTime& rank, TimeUse use) const {
    return std::clamp(At(rank.shares, use) - usual_.at(use), 0.0, At(rank.exposed, use));
  }

  const Line& LineOf(const Occupation* occupation) {
    const auto [slot, is_new] = lines_.try_emplace(occupation);
    if (const std::optional<Frame> frame = is_new ? BlamedLine(*occupation) : std::nullopt) {
      slot->second = {frame->file, frame->line};
    }
    return slot->second;
  }

  std::map<Line, double> LinesOf(const RankTime& rank, TimeUse use) {
    std::map<Line, double> lines;
    for (const Slice& slice : rank.slices) {
      if (slice.use == use && !slice.hidden) lines[LineOf(slice.occupation)] += rank.ShareOf(slice.duration);
    }
    return lines;
  }

  std::map<Line, double> UsualLines(TimeUse use) {
    if (RowOf(use).loss == Loss::kAll) return {};
    std::map<Line, std::vector<double>> all;
    for (const RankTime& rank : ranks_) {
      for (const auto& [line, share] : LinesOf(rank, use)) all[line].push_back(share);
    }
    std::map<Line, double> usual;
    for (auto& [line, shares] : all) {
      if (2 * shares.size() <= ranks_.size()) continue;
      shares.resize(ranks_.size());
      usual[line] = Usual(std::move(shares));
    }
    return usual;
  }

  std::optional<Offender> WorstLine(size_t index, TimeUse use, bool in_turns, const std::map<Line, double>& usual) {
    const RankTime& rank = ranks_[index];
    const std::map<Line, double> lines = LinesOf(rank, use);
    if (lines.empty()) return std::nullopt;
    std::map<Line, double> cost;
    for (const auto& [line, share] : lines) cost[line] = share - (usual.contains(line) ? usual.at(line) : 0);
    for (const auto& [what, share] : turns_[index].extra) {
      if (what.first == use && in_turns) cost[LineOf(what.second)] += share;
    }
    const Line worst = KeyOfLargest(cost);
    std::map<const Occupation*, Nanos> times;
    for (const Slice& slice : rank.slices) {
      if (slice.use == use && LineOf(slice.occupation) == worst) times[slice.occupation] += slice.duration;
    }
    return Offender{&rank, KeyOfLargest(times), lines.at(worst), cost.at(worst)};
  }

  const std::vector<RankTime>& ranks_;
  std::vector<Turns> turns_;
  std::vector<Shares> late_;
  Shares all_late_;
  Shares usual_;
  size_t busiest_ = 0;
  std::map<const Occupation*, Line> lines_;
};

// A rank that waits for a late one's collective would wait without its own synchronisation too, so the least counts.
LostTime LossToSynchronisation(const std::vector<RankTime>& ranks) {
  LostTime loss{TimeUse::kSynchronisation, kMostLoss};
  for (const RankTime& rank : ranks) {
    const Synchronisation worst = WorstSynchronisation(rank).value_or(Synchronisation());
    loss.share = std::min(loss.share, worst.gain);
    loss.offenders.push_back({&rank, worst.occupation, worst.gain});
  }
  return loss;
}

// A line that is slow in itself, and also short of a CPU, is one cause, and so are two ways to be short of
// one. The larger part names it.
void FoldLackOfCpu(std::vector<LostTime>& losses) {
  const auto lacks_cpu = [](const LostTime& loss) { return RowOf(loss.use).column == TimeColumn::kNoCpu; };
  const auto same_line = [](const Offender& left, const Offender& right) {
    return left.rank == right.rank && BlamedLine(*left.occupation) == BlamedLine(*right.occupation);
  };
  for (auto larger = losses.begin(); larger != losses.end(); ++larger) {
    for (auto smaller = larger + 1; smaller != losses.end();) {
      const bool folds =
          (lacks_cpu(*larger) && lacks_cpu(*smaller)) ||
          ((lacks_cpu(*larger) || lacks_cpu(*smaller)) &&
           std::ranges::find_first_of(larger->offenders, smaller->offenders, same_line) != larger->offenders.end());
      if (folds) larger->share = std::min(larger->share + smaller->share, kMostLoss);
      smaller = folds ? losses.erase(smaller) : smaller + 1;
    }
  }
}

}  // namespace

std::vector<LostTime> FindLosses(const std::vector<RankTime>& ranks, bool all_ranks_seen) {
  World world(ranks);
  std::set<TimeUse> causes;
  for (const TimeUseRow& row : kTimeUses) {
    if (row.loss == Loss::kAll || row.loss == Loss::kExcess) causes.insert(row.value);
  }
  std::vector<LostTime> losses;
  for (const bool together : {false, true}) {
    // Two ranks that are as late as each other, for different reasons, would each excuse the other.
    if (together && !losses.empty()) break;
    for (const TimeUse use : causes) {
      std::set<TimeUse> gone = together ? causes : std::set{use};
      const double after = world.PaceWithout(gone);
      gone.erase(use);
      if (std::optional<LostTime> loss = world.LossTo(use, world.PaceWithout(gone), after)) {
        losses.push_back(*std::move(loss));
        losses.back().together = together;
      }
    }
  }
  if (const double network = all_ranks_seen && ranks.size() > 1 ? world.NetworkShare() : 0;
      network >= kLeastNetworkLoss) {
    losses.push_back({TimeUse::kCollective, std::min(network, kMostLoss)});
  }
  for (const LostTime& loss : {world.LossToOversubscription(), LossToSynchronisation(ranks)}) {
    if (loss.share >= kLeastLoss) losses.push_back(loss);
  }
  std::ranges::stable_sort(losses, std::greater(), &LostTime::share);
  FoldLackOfCpu(losses);
  return losses;
}

std::vector<std::optional<double>> LastToArrive(const std::vector<RankTime>& world) {
  std::map<std::string, std::pair<double, double>> places;  // The time waited, and the number of waits.
  std::map<std::string, size_t> visitors;
  for (const RankTime& rank : world) {
    for (const auto& [place, rounds] : rank.rounds) {
      if (rounds[0].use != TimeUse::kCollective) continue;
      ++visitors[place];
      places[place].first += MeanWait(rounds) * static_cast<double>(rounds.size());
      places[place].second += static_cast<double>(rounds.size());
    }
  }
  std::erase_if(places, [&](const auto& place) { return visitors[place.first] < 2; });
  std::vector<std::optional<double>> shares(world.size());
  const auto longest = std::ranges::max_element(places, {}, [](const auto& place) { return place.second; });
  for (size_t i = 0; i < world.size() && longest != places.end(); ++i) {
    const auto rounds = world[i].rounds.find(longest->first);
    if (rounds == world[i].rounds.end()) continue;
    const auto lasts = std::ranges::count_if(rounds->second, [&](const Round& round) {
      return static_cast<double>(round.wait) < kShortWait * longest->second.first / longest->second.second;
    });
    shares[i] = static_cast<double>(lasts) / static_cast<double>(rounds->second.size());
  }
  return shares;
}

}  // namespace torchbpf
