#include "analysis/data_flow.h"

#include <algorithm>
#include <map>
#include <utility>

#include "analysis/wait_graph.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxStagesOfHost = 256;

using Positions = std::map<int, int64_t>;  // By stage.

// Stages that are joined by hops which we cannot see. What comes in and goes out is known.
class Segment {
 public:
  Segment(const KernelLoop& loop, std::vector<int> stages, const std::vector<int>& ranks,
          const std::vector<std::vector<const Hop*>>& hops_of)
      : loop_(loop), stages_(std::move(stages)), ranks_(ranks), hops_of_(hops_of) {}

  std::optional<Shortfall> Find(bool exact) const {
    std::optional<Shortfall> shortfall = FirstShortfall(Run({}));
    if (!shortfall) return std::nullopt;
    std::set<int> all;
    std::set<int> possible;
    std::set<int> fitting;
    for (const int stage : stages_) {
      all.insert(ranks_[stage]);
      if (FirstShortfall(Run(LeastPositionsOf(ranks_[stage])))) continue;
      possible.insert(ranks_[stage]);
      if (exact && FitsExactly(stage)) fitting.insert(ranks_[stage]);
    }
    shortfall->ranks = !fitting.empty() ? fitting : !possible.empty() ? possible : all;
    return shortfall;
  }

 private:
  // Where all come to rest if those of `stuck` stay where they are.
  Positions Run(const Positions& stuck) const {
    Positions positions = stuck;
    for (const int stage : stages_) positions.try_emplace(stage, loop_.Length());
    for (bool changed = true; std::exchange(changed, false);) {
      for (auto& [stage, position] : positions) {
        if (stuck.contains(stage)) continue;
        for (const Hop* hop : hops_of_[stage]) {
          const int64_t limit =
              hop->from == stage
                  ? loop_.FurthestSending(hop->proxied ? hop->room : loop_.Taken(positions.at(hop->to)) + kProxySlots)
                  : loop_.FurthestTaking(hop->proxied ? hop->arrived : loop_.Sent(positions.at(hop->from)));
          changed = changed || limit < position;
          position = std::min(position, limit);
        }
      }
    }
    return positions;
  }

  // Calls `visit(hop, of_sender, what the positions imply, what was read)` for each counter.
  template <typename Visitor>
  void Compare(const Positions& positions, Visitor visit) const {
    for (const auto& [stage, position] : positions) {
      for (const Hop* hop : hops_of_[stage]) {
        if (hop->from == stage && hop->sent) visit(hop, true, loop_.Sent(position), *hop->sent);
        if (hop->to == stage && hop->taken) visit(hop, false, loop_.Taken(position), *hop->taken);
      }
    }
  }

  std::optional<Shortfall> FirstShortfall(const Positions& positions) const {
    std::optional<Shortfall> first;
    Compare(positions, [&](const Hop* hop, bool of_sender, int64_t possible, int64_t read) {
      if (read < possible && !first) first = {{}, hop, of_sender, possible};
    });
    return first;
  }

  // How far the rank's own counters say that it has come.
  Positions LeastPositionsOf(int rank) const {
    Positions least;
    for (const int stage : stages_) {
      if (ranks_[stage] == rank) least[stage] = 0;
    }
    Compare(Positions(least), [&](const Hop* hop, bool of_sender, int64_t /*implied*/, int64_t read) {
      if (read == 0) return;
      int64_t& position = least[of_sender ? hop->from : hop->to];
      position = std::max(position, 1 + (of_sender ? loop_.FurthestSending(read - 1) : loop_.FurthestTaking(read - 1)));
    });
    return least;
  }

  // What a stuck stage holds back fills the connections before it, so their number shows how far along it is.
  bool FitsExactly(int stage) const {
    int64_t fits = 0;
    for (int64_t too_far = loop_.Length() + 1; fits + 1 < too_far;) {
      const int64_t middle = (fits + too_far) / 2;
      (FirstShortfall(Run({{stage, middle}})) ? too_far : fits) = middle;
    }
    bool equal = true;
    Compare(Run({{stage, fits}}), [&](const Hop* /*hop*/, bool /*of_sender*/, int64_t implied, int64_t read) {
      equal = equal && implied == read;
    });
    return equal;
  }

  const KernelLoop& loop_;
  std::vector<int> stages_;
  const std::vector<int>& ranks_;
  const std::vector<std::vector<const Hop*>>& hops_of_;
};

}  // namespace

int64_t KernelLoop::Length() const { return hops == 0 ? steps : steps + steps / hops; }

int64_t KernelLoop::Sent(int64_t position) const {
  const int64_t round = (hops + 1) * chunk;
  return hops == 0 ? position : position / round * hops * chunk + std::min(position % round, hops * chunk);
}

int64_t KernelLoop::Taken(int64_t position) const {
  const int64_t round = (hops + 1) * chunk;
  return hops == 0 ? position : position / round * hops * chunk + std::max<int64_t>(position % round - chunk, 0);
}

int64_t KernelLoop::FurthestSending(int64_t room) const {
  return std::min(Length(), hops == 0 ? room : room + room / (hops * chunk) * chunk);
}

int64_t KernelLoop::FurthestTaking(int64_t available) const {
  return std::min(Length(), FurthestSending(available) + (hops == 0 ? 0 : chunk));
}

std::vector<Shortfall> FindShortfalls(const KernelLoop& loop, const std::vector<int>& ranks,
                                      const std::vector<Hop>& hops, bool exact) {
  std::vector<std::vector<const Hop*>> hops_of(ranks.size());
  Edges hidden(ranks.size());
  for (const Hop& hop : hops) {
    for (const int stage : {hop.from, hop.to}) {
      hops_of[stage].push_back(&hop);
      if (!hop.proxied) hidden[stage].push_back(hop.from + hop.to - stage);
    }
  }
  std::vector<Shortfall> shortfalls;
  std::vector<bool> open(ranks.size(), true);
  for (int first = 0; first < std::ssize(ranks); ++first) {
    if (!open[first]) continue;
    std::vector<int> stages = Reachable(hidden, {first}, open);
    for (const int stage : stages) open[stage] = false;
    if (stages.size() > kMaxStagesOfHost) continue;
    if (std::optional<Shortfall> shortfall = Segment(loop, std::move(stages), ranks, hops_of).Find(exact)) {
      shortfalls.push_back(*std::move(shortfall));
    }
  }
  return shortfalls;
}

}  // namespace torchbpf
