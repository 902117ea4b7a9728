#include "slow/timelines.h"

#include <algorithm>
#include <set>

#include "base/paths.h"
#include "rules/user_code.h"
#include "slow/cpu_demand.h"
#include "slow/spans.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxChain = 8;
constexpr size_t kMaxTrainers = 64;
constexpr size_t kMaxOtherWork = 2048;
constexpr size_t kMaxVisits = 20'000'000;

// One thread's share in a wait.
struct Part {
  int tid = 0;
  TimeUse use = TimeUse::kCompute;
  const Site* site = nullptr;
  const std::string* rival = nullptr;
  bool delegates = false;

  auto operator<=>(const Part&) const = default;
};

bool NamesLine(const Frame& frame) { return frame.python || frame.user; }

bool HasLine(const Site* site) {
  return site != nullptr && site->stack && std::ranges::any_of(*site->stack, NamesLine);
}

class WaitWalker {
 public:
  explicit WaitWalker(const Schedule& schedule) : schedule_(schedule) {}

  const std::vector<Span>& Spans(int tid) {
    const auto [slot, is_new] = spans_.try_emplace(tid);
    const auto thread = schedule_.threads.find(tid);
    if (is_new && thread != schedule_.threads.end()) slot->second = SpansOf(schedule_, thread->second);
    return slot->second;
  }

  Timeline Follow(int tid) {
    Timeline timeline{.pid = schedule_.threads.at(tid).pid, .tid = tid, .sample_period_ns = schedule_.timer_period};
    std::map<std::tuple<TimeUse, Stack, std::string, int, TimeUse, Stack, const std::string*, bool, bool, bool>, int>
        numbers;
    for (const Span& span : Spans(tid)) {
      std::vector<int> chain = {tid};
      std::map<Part, Nanos> parts;
      Explain(span, span.start, span.end, /*client=*/{}, chain, parts);
      for (const auto& [part, time] : parts) {
        const TimeUse use = OwnUse(span, part);
        const std::string operation = span.use == TimeUse::kCollective || span.use == TimeUse::kTransfer
                                          ? span.site != nullptr ? span.site->operation : ""
                                          : "";
        const Stack& own = Shortened(span.site);
        const Stack& behind = Shortened(part.site);
        const bool writes = part.site != nullptr && part.site->writes_file;
        const bool handles = part.site != nullptr && part.site->handles_file;
        const auto [slot, is_new] = numbers.try_emplace(
            {use, own, operation, part.tid, part.use, behind, part.rival, writes, handles, part.delegates},
            timeline.occupations.size());
        if (is_new) {
          const ThreadSchedule& worker = schedule_.threads.at(part.tid);
          timeline.occupations.push_back({use, own, operation, worker.pid, part.tid, worker.label, part.use, behind,
                                          part.rival != nullptr ? *part.rival : "", writes, handles, part.delegates});
        }
        if (timeline.order.empty() || timeline.order.back() != slot->second) {
          timeline.order.push_back(slot->second);
          timeline.durations_ns.push_back(0);
        }
        timeline.durations_ns.back() += time;
      }
    }
    return timeline;
  }

  // The largest first.
  std::vector<OtherWork> WorkBeside(const std::vector<Timeline>& timelines) {
    std::map<std::pair<int, Stack>, OtherWork> sums;
    for (const auto& [tid, thread] : schedule_.threads) {
      if (std::ranges::count(timelines, tid, &Timeline::tid) > 0) continue;
      for (const TimerSample& sample : thread.samples) {
        if (!schedule_.IsCpuTime(sample) || !HasLine(sample.site.get())) continue;
        const Stack& stack = Shortened(sample.site.get());
        OtherWork& work = sums.try_emplace({thread.pid, stack}, OtherWork{thread.label, stack}).first->second;
        if (work.label != thread.label) work.label = "several threads";
        work.cpu_ns += schedule_.timer_period;
      }
    }
    std::vector<OtherWork> all;
    all.reserve(sums.size());
    for (auto& [key, work] : sums) all.push_back(std::move(work));
    std::ranges::stable_sort(all, std::greater(), &OtherWork::cpu_ns);
    all.resize(std::min(all.size(), kMaxOtherWork));
    return all;
  }

 private:
  // The search for ranks may bring in a process that only serves the job. The answer must not depend on whether it has.
  bool IsInSameTree(int waker, int tid) const {
    const auto root = [&](int of) {
      const auto process = schedule_.processes.find(schedule_.threads.at(of).pid);
      return process != schedule_.processes.end() ? process->second.root : 0;
    };
    return schedule_.threads.contains(waker) && (root(waker) == 0 || root(waker) == root(tid));
  }

  // A wait for other ranks ends here: each of those has a timeline of its own. So does one for a thread pool, whose
  // threads work for this very line. A thread that has no line to show works for its `client`, the last in the chain
  // that has.
  void Explain(const Span& span, Nanos start, Nanos end, Part client, std::vector<int>& chain,
               std::map<Part, Nanos>& parts) {
    const bool follows = IsInSameTree(span.waker, chain[0]) && RowOf(span.use).loss != Loss::kWaited &&
                         span.use != TimeUse::kThreadPool && chain.size() < kMaxChain &&
                         std::ranges::count(chain, span.waker) == 0 && visits_ < kMaxVisits;
    const bool delegated = client.site != nullptr && !HasLine(span.site);
    if (!delegated) client = {.tid = chain.back(), .site = span.site};
    if (!follows) {
      parts[{client.tid, span.use, client.site, span.rival, delegated}] += end - start;
      return;
    }
    // The holder of a lock is worth naming in any case.
    if (!HasLine(client.site) || span.use == TimeUse::kLock || span.use == TimeUse::kGil) client = {};
    chain.push_back(span.waker);
    const std::vector<Span>& behind = Spans(span.waker);
    for (auto next = std::ranges::upper_bound(behind, start, {}, &Span::end); next != behind.end() && next->start < end;
         ++next, ++visits_) {
      Explain(*next, std::max(start, next->start), std::min(end, next->end), client, chain, parts);
    }
    chain.pop_back();
  }

  // A wait for input or for a lock is that, whatever goes on behind it. Any other is what it leads to.
  static TimeUse OwnUse(const Span& span, const Part& part) {
    if (span.rival != nullptr || span.use == TimeUse::kGc || span.use == TimeUse::kGil) return span.use;
    if (span.site != nullptr && span.site->gets_input && RowOf(span.use).loss != Loss::kWaited) return TimeUse::kInput;
    return span.use == TimeUse::kLock ? span.use : part.use;
  }

  // The native frames of libraries differ from sample to sample, and name no line to look at.
  const Stack& Shortened(const Site* site) {
    const auto [slot, is_new] = shortened_.try_emplace(site);
    if (!is_new || site == nullptr || !site->stack) return slot->second;
    std::vector<Frame> frames;
    std::copy_if(site->stack->begin(), std::ranges::find_if(*site->stack, StartsProcess), std::back_inserter(frames),
                 NamesLine);
    if (frames.empty()) return slot->second = site->stack;
    Stack& shared = stacks_[frames];
    if (!shared) shared = std::make_shared<const std::vector<Frame>>(std::move(frames));
    return slot->second = shared;
  }

  const Schedule& schedule_;
  std::map<int, std::vector<Span>> spans_;
  std::map<const Site*, Stack> shortened_;
  std::map<std::vector<Frame>, Stack> stacks_;
  size_t visits_ = 0;
};

// The main thread if it calls PyTorch at all, and otherwise the one that does so most often, as under Ray Train.
int TrainingThreadOf(int pid, const Inspection& inspection, WaitWalker& walker) {
  std::map<const Site*, bool> in_torch;
  const auto calls_torch = [&](const Span& span) {
    const auto [slot, is_new] = in_torch.try_emplace(span.site);
    if (is_new && span.site != nullptr && span.site->stack) {
      slot->second = std::ranges::any_of(*span.site->stack, &Frame::user) &&
                     std::ranges::any_of(*span.site->stack, HasRole{FrameRole::kTensorLibrary});
    }
    return slot->second;
  };
  std::pair<ptrdiff_t, int> best(0, pid);
  for (const Thread& thread : inspection.threads) {
    if (thread.pid != pid || thread.runs_on != 0) continue;
    const ptrdiff_t calls = std::ranges::count_if(walker.Spans(thread.tid), calls_torch);
    if (thread.tid == pid && calls > 0) return pid;
    if (calls > best.first) best = {calls, thread.tid};
  }
  return best.second;
}

// Of a job without ranks: the processes that take steps, or else the busiest that is no one's helper.
std::vector<int> TrainingProcesses(const Schedule& schedule, const Inspection& inspection, WaitWalker& walker) {
  std::set<int> ranks;
  for (const Rank& rank : inspection.ranks) {
    if (rank.state == Rank::State::kLive && rank.pid != 0) ranks.insert(rank.pid);
  }
  if (!ranks.empty()) return {ranks.begin(), ranks.end()};
  std::set<std::tuple<int64_t, size_t, int>> merits;
  for (const Process& process : inspection.processes) {
    if (process.zombie || !process.role_kind.row().may_be_rank) continue;
    const auto found = schedule.processes.find(process.pid);
    const int64_t steps = found != schedule.processes.end() ? found->second.steps.value_or(-1) : -1;
    merits.emplace(steps, walker.Spans(process.pid).size(), process.pid);
  }
  std::vector<int> pids;
  for (auto merit = merits.rbegin(); merit != merits.rend() && pids.size() < kMaxTrainers; ++merit) {
    if (pids.empty() || std::get<0>(*merit) > 0) pids.push_back(std::get<2>(*merit));
  }
  return pids;
}

Nanos LibraryCpuOf(int pid, const Inspection& inspection, WaitWalker& walker) {
  Nanos total = 0;
  for (const Thread& thread : inspection.threads) {
    if (thread.pid != pid || !thread.library_thread) continue;
    for (const Span& span : walker.Spans(thread.tid)) {
      total += RowOf(span.use).column == TimeColumn::kWorking || span.rival != nullptr ? span.end - span.start : 0;
    }
  }
  return total;
}

}  // namespace

std::vector<Timeline> TimelinesOf(const Schedule& schedule, const Inspection& inspection) {
  WaitWalker walker(schedule);
  std::vector<Timeline> timelines;
  for (const int pid : TrainingProcesses(schedule, inspection, walker)) {
    const int tid = TrainingThreadOf(pid, inspection, walker);
    if (walker.Spans(tid).empty()) continue;
    Timeline& timeline = timelines.emplace_back(walker.Follow(tid));
    timeline.library_cpu_ns = LibraryCpuOf(pid, inspection, walker);
    const auto process = schedule.processes.find(pid);
    if (process == schedule.processes.end()) continue;
    timeline.steps = process->second.steps;
    timeline.recompilation = process->second.recompilation;
    timeline.demand = DemandAround(tid, schedule);
    for (const Nanos time : process->second.nccl_calls) {
      if (schedule.start <= time && time < schedule.end) timeline.nccl_calls_ns.push_back(time - schedule.start);
    }
  }
  if (!timelines.empty()) timelines[0].others = walker.WorkBeside(timelines);
  return timelines;
}

}  // namespace torchbpf
