#include "analysis/proxy_counters.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "analysis/data_flow.h"
#include "base/text.h"

namespace torchbpf {
namespace {

constexpr int64_t kMostSteps = int64_t{1} << 40;

// The two ends of a connection. Either may be null.
struct Ends {
  const ProxyOperation* send = nullptr;
  const ProxyOperation* receive = nullptr;
};

// By whether it is for sends and receives, its channel, its sender and its receiver.
using Connections = std::map<std::tuple<bool, int, int, int>, Ends>;

// A snapshot is a file, and may hold anything.
bool IsSound(const ProxyOperation& end) {
  return std::max({end.base, end.steps, end.posted, end.network, end.arrived, end.gpu.value_or(0)}) < kMostSteps &&
         end.rank != end.peer && (!end.active() || (end.chunk > 0 && end.chunk <= kProxySlots));
}

Connections ConnectionsOf(const CommunicatorViews& views) {
  Connections connections;
  for (const auto& [rank, view] : views) {
    if (!view->proxy) continue;
    for (const ProxyOperation& end : view->proxy->operations) {
      if (!IsSound(end) || !views.contains(end.rank) || !views.contains(end.peer)) continue;
      Ends& ends = connections[{end.pattern == ProxyPattern::kPair, end.channel, end.sends ? end.rank : end.peer,
                                end.sends ? end.peer : end.rank}];
      (end.sends ? ends.send : ends.receive) = &end;
    }
  }
  return connections;
}

bool AreAlike(const ProxyOperation& one, const ProxyOperation& other) {
  return std::tie(one.pattern, one.simple, one.chunk, one.steps) ==
         std::tie(other.pattern, other.simple, other.chunk, other.steps);
}

// Ranks that differ in their calls or settings get stuck in ways that look like either fault.
bool Disagree(const CommunicatorViews& views, const Connections& connections) {
  const auto differ = [](const auto& connection) {
    const auto& [send, receive] = connection.second;
    return send != nullptr && receive != nullptr && send->active() && receive->active() &&
           send->base == receive->base && !AreAlike(*send, *receive);
  };
  // Any error but the network's means that a rank was sent something that it did not expect. So may one that
  // NCCL has not kept.
  const auto misused = [](const auto& view) {
    return HasUnkeptError(*view.second) || !IsOneOf(view.second->error, {"", "ncclRemoteError", "ncclSystemError"});
  };
  return std::ranges::any_of(connections, differ) || std::ranges::any_of(views, misused);
}

Lag LagAt(const ProxyOperation& end, int64_t done, int64_t possible) {
  return {{end.rank}, end.rank, end.peer, end.channel, end.sends, done, possible};
}

// A kernel runs its sends and receives in batches, and only the first batch of each channel is under way.
std::vector<Lag> LagsInPairs(const CommunicatorViews& views, const Connections& connections) {
  std::vector<const ProxyOperation*> ends;
  absl::flat_hash_map<std::pair<int, int>, int64_t> first_batch;
  std::set<int> seen_at_work;
  std::set<std::tuple<int, int, int64_t>> begun;  // By rank, channel and batch.
  for (const auto& [key, both] : connections) {
    for (const ProxyOperation* end : {both.send, both.receive}) {
      if (end == nullptr || end->pattern != ProxyPattern::kPair) continue;
      ends.push_back(end);
      seen_at_work.insert(end->rank);
      if (end->gpu > 0) begun.emplace(end->rank, end->channel, end->number);
      int64_t& first = first_batch.try_emplace({end->rank, end->channel}, end->number).first->second;
      first = std::min(first, end->number);
    }
  }
  // A GPU that has not begun it may be in an earlier batch, with a rank of its own host of which no proxy knows.
  std::map<int, std::set<int>> unseen_on_host;
  for (const auto& [rank, view] : views) {
    if (!seen_at_work.contains(rank)) unseen_on_host[view->host].insert(rank);
  }
  std::vector<Lag> lags;
  for (const ProxyOperation* end : ends) {
    const int64_t possible = end->sends ? end->posted : end->arrived;
    if (end->number != first_batch.at({end->rank, end->channel}) || end->gpu.value_or(possible) >= possible) continue;
    Lag& lag = lags.emplace_back(LagAt(*end, *end->gpu, possible));
    const std::set<int>& others = unseen_on_host[views.at(end->rank)->host];
    if (!begun.contains({end->rank, end->channel, end->number})) lag.ranks.insert(others.begin(), others.end());
  }
  return lags;
}

// One channel of the oldest collective. Its stages are numbered as the ranks are, and then those that go down a tree.
class ChannelFlow {
 public:
  // `sample` is any end that is in that collective.
  ChannelFlow(const CommunicatorViews& views, const Connections& connections, const ProxyOperation& sample)
      : views_(views), connections_(connections), sample_(sample), size_(static_cast<int>(views.size())) {}

  std::vector<Lag> Lags() && {
    const bool tree = sample_.pattern == ProxyPattern::kTree;
    std::vector<int> ranks(tree ? 2 * views_.size() : views_.size());
    for (int stage = 0; stage < std::ssize(ranks); ++stage) ranks[stage] = stage % size_;
    for (const auto& [rank, view] : views_) {
      const int other = NeighbourOf(rank, tree);
      if (other < 0) return {};
      if (other == rank) continue;
      AddHop(rank, other);
      if (tree) AddHop(NeighbourOf(other, tree) == other ? other : size_ + other, size_ + rank);
    }
    const int64_t hops = sample_.pattern == ProxyPattern::kRing        ? size_ - 1
                         : sample_.pattern == ProxyPattern::kRingTwice ? 2 * (size_ - 1)
                                                                       : 0;
    if (!alike_ || (hops != 0 && sample_.steps % (hops * sample_.chunk) != 0)) return {};
    if (!not_begun_.empty()) return not_begun_;
    std::vector<Lag> lags;
    for (auto& [suspects, hop, of_sender, possible] :
         FindShortfalls({sample_.steps, sample_.chunk, hops}, ranks, hops_, sample_.simple && hops != 0)) {
      lags.push_back({std::move(suspects), ranks[of_sender ? hop->from : hop->to],
                      ranks[of_sender ? hop->to : hop->from], sample_.channel, of_sender,
                      of_sender ? *hop->sent : *hop->taken, possible});
    }
    return lags;
  }

 private:
  int NeighbourOf(int rank, bool tree) const {
    const Proxy& proxy = *views_.at(rank)->proxy;
    const std::vector<int>& by_channel = tree ? proxy.tree_parent : proxy.ring_next;
    const int other = sample_.channel < std::ssize(by_channel) ? by_channel[sample_.channel] : -1;
    return views_.contains(other) ? other : -1;
  }

  bool IsCurrent(const ProxyOperation* end) const {
    return end != nullptr && end->active() && end->number == sample_.number;
  }

  // What an end that is not in the collective has done of it. Once a communicator is in a CUDA graph, its proxy is told
  // of an operation only when the GPU comes to it.
  std::optional<int64_t> DoneElsewhere(const ProxyOperation* end, const ProxyOperation* far) {
    if (end == nullptr || far == nullptr) return std::nullopt;
    if (!end->active() && end->base + (IsCurrent(far) ? 0 : kProxySlots / 2) <= far->base) {
      not_begun_.push_back(LagAt(*end, 0, sample_.steps));
    }
    // One hop of the ring is no part of a chain.
    return sample_.pattern != ProxyPattern::kChain ? std::optional(sample_.steps) : std::nullopt;
  }

  void AddHop(int from, int to) {
    Hop& hop = hops_.emplace_back(Hop{from, to});
    const auto found = connections_.find({false, sample_.channel, from % size_, to % size_});
    if (found == connections_.end()) return;
    const auto [send, receive] = found->second;
    hop.proxied = true;
    hop.room = IsCurrent(send) ? send->posted : sample_.steps;
    hop.sent = IsCurrent(send) ? send->gpu : DoneElsewhere(send, receive);
    hop.arrived = IsCurrent(receive) ? receive->arrived : sample_.steps;
    hop.taken = IsCurrent(receive) ? receive->gpu : DoneElsewhere(receive, send);
    for (const ProxyOperation* end : {send, receive}) alike_ = alike_ && (!IsCurrent(end) || AreAlike(*end, sample_));
  }

  const CommunicatorViews& views_;
  const Connections& connections_;
  const ProxyOperation& sample_;
  int size_;
  std::vector<Hop> hops_;
  std::vector<Lag> not_begun_;
  bool alike_ = true;
};

std::vector<Lag> LagsInCollective(const CommunicatorViews& views, const Connections& connections) {
  std::map<std::pair<int64_t, int>, const ProxyOperation*> samples;  // By number and channel.
  for (const auto& [key, both] : connections) {
    for (const ProxyOperation* end : {both.send, both.receive}) {
      if (end != nullptr && end->active() && !std::get<bool>(key)) samples[{end->number, end->channel}] = end;
    }
  }
  std::vector<Lag> lags;
  for (const auto& [key, sample] : samples) {
    if (key.first != samples.begin()->first.first || sample->pattern == ProxyPattern::kOther) break;
    std::ranges::move(ChannelFlow(views, connections, *sample).Lags(), std::back_inserter(lags));
  }
  return lags;
}

}  // namespace

std::vector<Undelivered> FindUndelivered(const CommunicatorViews& views) {
  const Connections connections = ConnectionsOf(views);
  if (Disagree(views, connections)) return {};
  // A proxy thread ends at its first error, which stops all its connections. The one at fault explains every error.
  std::set<int> failed;
  for (const auto& [rank, view] : views) {
    if (!view->error.empty()) failed.insert(rank);
  }
  std::vector<Undelivered> found;
  for (const auto& [key, both] : connections) {
    const auto& [send, receive] = both;
    if (send == nullptr || receive == nullptr || receive->posted <= receive->network) continue;
    const int64_t sent = send->base + send->gpu.value_or(send->network) - receive->base;
    if (sent > receive->network && failed.count(send->rank) + failed.count(receive->rank) == failed.size()) {
      found.push_back({send->rank, receive->rank, send->channel, std::min(sent, receive->steps), receive->network});
    }
  }
  return found;
}

std::vector<Lag> FindLags(const CommunicatorViews& views, bool pairs) {
  const auto is_whole = [&](const auto& view) {
    return view.second->proxy && view.second->error.empty() && view.second->size == std::ssize(views) &&
           view.first < std::ssize(views);
  };
  if (!std::ranges::all_of(views, is_whole)) return {};
  const Connections connections = ConnectionsOf(views);
  if (Disagree(views, connections)) return {};
  return pairs ? LagsInPairs(views, connections) : LagsInCollective(views, connections);
}

}  // namespace torchbpf
