#include "runtimes/nccl/nccl.h"

#include <algorithm>

#include "base/gpu_libraries.h"
#include "runtimes/c10d/launch.h"
#include "runtimes/nccl/connecting.h"
#include "runtimes/nccl/members.h"
#include "runtimes/nccl/proxy.h"
#include "runtimes/nccl/settings.h"
#include "runtimes/readings.h"

namespace torchbpf::nccl {
namespace {

constexpr size_t kCallsShown = 48;
constexpr size_t kMaxCommunicators = 256;
constexpr Nanos kWatchdogStuck = 5 * kSecond;
constexpr Nanos kLastingWork = kSecond;
constexpr Nanos kScanInterval = 15 * kSecond;
constexpr Nanos kLongestScanInterval = 600 * kSecond;

struct Watched {
  ProcessGroup group;
  std::vector<Address> communicators;
  int64_t issued = 0;    // When last known: a group that is rarely used drops out of the Flight Recorder.
  bool closing = false;  // It was found on the thread that is destroying it, as its watchdog had ended.
};

struct Known {
  std::map<int, Watched> by_thread;  // The one on whose stack it was found.
  std::set<Address> addresses;
  size_t threads_at_scan = 0;
  Nanos next_scan = 0;
  Nanos scan_interval = kScanInterval;
  bool work_lasts = false;
  uint64_t head = 0;  // Identifies the oldest operation that was last known to be unfinished.
  CallLog log;
  std::map<std::string, ProxyReader> proxies;  // By the communicator's id.
  std::optional<std::vector<Setting>> settings;
};

// Before 2.6, a batch of sends and receives takes a collective's number.
bool CountsTransfers(python::Interpreter* python) {
  return StartsWithAny(TorchVersionOf(python), {"2.2.", "2.3.", "2.4.", "2.5."});
}

// One inspection of one process.
class Reading {
 public:
  Reading(const JobView& job, const ProcessView& process, python::Interpreter* python, const Role& role,
          const GpuCalls& calls, std::list<LocalGroup>& groups, GpuUse& use)
      : job_(job),
        process_(process),
        python_(python),
        known_(process.State<Known>()),
        role_(role),
        calls_(calls.processes.Of(process)),
        wait_lasts_(calls.any_lasts),
        use_(use),
        groups_(groups),
        thorough_(wait_lasts_ || known_.work_lasts) {}

  void Take() {
    known_.log.Update(process_);
    FindProcessGroups();
    FindCommunicators();
    if (!known_.by_thread.empty()) recorded_ = process_.State<FlightRecorder>().Read(process_, "nccl", thorough_);
    // A group that was destroyed can live on beside a new one of the same name. The first view of a name counts.
    for (auto entry = known_.by_thread.rbegin(); entry != known_.by_thread.rend(); ++entry) {
      AddProcessGroup(entry->first, entry->second);
    }
    AddBareCommunicators();
    for (const auto& [tid, call] : calls_.by_tid) {
      if (call.kind == GpuCallKind::kConnecting) {
        AddConnecting(process_.threads.at(tid), call, python_, std::exchange(half_made_, {}), groups_, queue_);
      }
    }
    Publish();
  }

 private:
  bool IsClosing(int tid) const {
    return calls_.by_tid.contains(tid) && calls_.by_tid.at(tid).kind == GpuCallKind::kClosing;
  }

  void FindClosing(const ThreadView& thread) {
    if (const std::optional<ProcessGroup> group = ProcessGroupOf(thread)) {
      use_.closing[thread.tid()] = group->name;
      const auto same = [&](const auto& entry) { return entry.second.group.address == group->address; };
      if (std::ranges::none_of(known_.by_thread, same)) {
        known_.by_thread[thread.tid()] = {.group = *group, .closing = true};
      }
    } else if (const std::optional<LiveCommunicator> live = CommunicatorOnStack(thread)) {
      use_.closing[thread.tid()] = live->facts.id;
      known_.addresses.insert(live->facts.address);
    }
  }

  void FindProcessGroups() {
    std::erase_if(known_.by_thread,
                  [&](const auto& entry) { return entry.second.closing || !process_.threads.contains(entry.first); });
    for (const auto& [tid, thread] : process_.threads) {
      if (!known_.by_thread.contains(tid) && (thread.ran || thorough_) && IsWatchdog(thread)) {
        if (std::optional<ProcessGroup> group = ProcessGroupOf(thread)) known_.by_thread[tid] = {*std::move(group)};
      }
    }
    for (const auto& [tid, thread] : process_.threads) {
      if (IsClosing(tid)) FindClosing(thread);
    }
    for (auto& [tid, watched] : known_.by_thread) {
      if (!watched.closing) use_.watchdogs.insert(tid);
      if (!watched.communicators.empty() && !thorough_) continue;
      watched.communicators.clear();
      for (const LiveCommunicator& live : CommunicatorsOf(process_, watched.group)) {
        watched.communicators.push_back(live.facts.address);
      }
      known_.addresses.insert(watched.communicators.begin(), watched.communicators.end());
    }
  }

  // A fork copies communicators, but the child cannot use them.
  bool Inherited(Address address, const std::string& id) {
    return std::ranges::any_of(job_.ForkAncestorsOf(process_), [&](const ProcessView* ancestor) {
      const std::optional<LiveCommunicator> theirs =
          ancestor->readable() ? ReadCommunicator(*ancestor, address) : std::nullopt;
      return theirs && theirs->facts.id == id;
    });
  }

  void FindCommunicators() {
    if (process_.forked() && !role_.may_be_rank()) return;
    std::set<Address> addresses = std::exchange(known_.addresses, {});
    const std::vector<Address> listed = ListedCommunicators(process_);
    addresses.insert(listed.begin(), listed.end());
    for (const NcclCall& call : known_.log.calls()) addresses.insert(call.communicator);
    for (const auto& [tid, call] : calls_.by_tid) {
      const ThreadView& thread = process_.threads.at(tid);
      if (call.kind != GpuCallKind::kConnecting || !call.lasting || ProcessGroupOf(thread)) continue;
      const std::optional<LiveCommunicator> half_made = CommunicatorOnStack(thread);
      if (half_made && half_made->layout->nodes != 0) addresses.insert(half_made->facts.address);
    }
    // Beside PyTorch's groups there may be communicators of a library's own, and each brings threads with it.
    const bool scan_is_due =
        process_.threads.size() > known_.threads_at_scan || (known_.by_thread.empty() && job_.now >= known_.next_scan);
    if (wait_lasts_ && scan_is_due && listed.empty() && known_.log.calls().empty() && MayHaveUnlisted(process_)) {
      known_.threads_at_scan = std::max(known_.threads_at_scan, process_.threads.size());
      known_.next_scan = job_.now + known_.scan_interval;
      known_.scan_interval = std::min(2 * known_.scan_interval, kLongestScanInterval);
      std::ranges::copy(ScanForCommunicators(process_), std::inserter(addresses, addresses.end()));
    }
    for (const Address address : addresses) {
      std::optional<LiveCommunicator> live =
          live_.size() < kMaxCommunicators ? ReadCommunicator(process_, address) : std::nullopt;
      if (!live || Inherited(address, live->facts.id)) continue;
      known_.addresses.insert(address);
      unclaimed_.insert(address);
      live_.emplace(address, *std::move(live));
    }
  }

  bool AnyCallIs(GpuCallKind kind) const {
    return std::ranges::any_of(calls_.by_tid, [&](const auto& call) { return call.second.kind == kind; });
  }
  bool Entering() const { return AnyCallIs(GpuCallKind::kEntering); }

  void NoteGraphs(bool captured, LocalGroup& group) {
    group.uncounted = captured || calls_.replays_graphs;
    if (!group.uncounted) return;
    job_.AddGap({GapCode::kCudaGraphReplay,
                 "the job replays CUDA graphs, whose collectives no counter or probe sees. A rank is taken to "
                 "be late if it does not wait for its GPU",
                 process_.pid()});
  }

  int LastIssuerOn(const std::string& group) const {
    for (auto entry = recorded_.rbegin(); entry != recorded_.rend(); ++entry) {
      const ThreadView* issuer = entry->group == group ? process_.ThreadByPthread(entry->pthread) : nullptr;
      if (issuer != nullptr) return issuer->tid();
    }
    return 0;
  }

  void AddProcessGroup(int watchdog, Watched& watched) {
    LocalGroup& group = groups_.emplace_back(ViewOf(watched.group));
    const LiveCommunicator* own = nullptr;
    for (const Address address : watched.communicators) {
      const auto live = live_.find(address);
      if (live != live_.end() && own == nullptr && live->second.facts.size == group.size) own = &live->second;
      if (live != live_.end()) live->second.facts.group = group.name;
      unclaimed_.erase(address);
    }
    NoteGraphs(own != nullptr && own->in_graph(), group);
    const auto call = calls_.by_tid.find(watchdog);
    const bool trusted = !watched.closing && process_.threads.at(watchdog).facts.asleep_ns < kWatchdogStuck &&
                         (call == calls_.by_tid.end() || !call->second.lasting);
    const std::optional<WorkList> works =
        recorded_.empty() ? ReadWorkList(process_, watched.group, job_.now) : std::nullopt;
    if (!recorded_.empty()) {
      FromRecorder(recorded_, job_.wall_time, trusted, group, queue_);
      if (!thorough_) group.member.origins.clear();
      group.member.issuer_tid = LastIssuerOn(group.name);
      if (group.member.recent.empty()) group.member.issued = watched.issued;
      group.exact = !group.member.recent.empty() || own == nullptr || own->launched == 0;
    } else if (works) {
      FromWorkList(*works, job_.now, trusted, group, queue_);
    } else if (own != nullptr) {
      FromCommunicator(*own, known_.log, Entering(), group, queue_);
    }
    if (own != nullptr && !group.member.completion_unknown) AddDetails(*own, known_.log, group);
    group.member.counts_transfers = (works || !recorded_.empty()) && wait_lasts_ && CountsTransfers(python_);
    watched.issued = group.member.issued;
    group.connected = own != nullptr || group.member.issued > 1;
    group.one_host = own != nullptr && own->one_host();
    if (own != nullptr) group.communicator = own->facts.id;
  }

  void AddBareCommunicators() {
    std::map<std::string, int> holders;
    for (const Address address : unclaimed_) ++holders[live_.at(address).facts.id];
    for (const Address address : unclaimed_) {
      const LiveCommunicator& live = live_.at(address);
      if (holders[live.facts.id] > 1) {
        job_.AddGap({GapCode::kRanksShareProcess,
                     absl::StrCat("pid ", process_.pid(),
                                  " drives several ranks of one communicator. Its waits for their GPUs are "
                                  "seen, but not which rank is behind"),
                     process_.pid()});
      }
      if (holders[live.facts.id] > 1 || live.facts.size == 1) continue;
      LocalGroup view{.name = live.facts.id,
                      .backend = "nccl",
                      .rank = live.facts.rank,
                      .size = live.facts.size,
                      .on_device = true,
                      .one_host = live.one_host(),
                      .anonymous = true};
      // NCCL counts the hosts once all ranks have joined.
      if (live.layout->nodes != 0 && live.facts.hosts == 0 && AnyCallIs(GpuCallKind::kConnecting)) {
        half_made_.push_back(std::move(view));
        continue;
      }
      LocalGroup& group = groups_.emplace_back(std::move(view));
      NoteGraphs(live.in_graph(), group);
      FromCommunicator(live, known_.log, Entering(), group, bare_queue_);
      if (!live.launched && wait_lasts_ && group.uncounted) {
        job_.AddGap({GapCode::kNcclCountsUnknown,
                     "this NCCL is stripped of DWARF or older than 2.24, so its collectives cannot be counted. "
                     "A rank is taken to be late if it does not wait for its GPU",
                     process_.pid()});
      }
    }
  }

  void AddCommunicators() {
    std::map<std::string, ProxyReader> before = std::exchange(known_.proxies, {});
    for (const auto& [address, live] : live_) {
      known_.proxies.insert(before.extract(live.facts.id));
      ProxyReader& reader = known_.proxies[live.facts.id];
      use_.device.communicators.emplace_back(live.facts).proxy = reader.Read(process_, live, thorough_);
      // One large operation on a slow network gets somewhere all the while.
      if (reader.moves() != 0) use_.progress = Fingerprint(use_.progress, reader.moves());
    }
  }

  void Publish() {
    for (std::vector<Ordered>* queue : {&queue_, &bare_queue_}) {
      std::ranges::stable_sort(*queue, {}, &Ordered::order);
      for (Ordered& entry : *queue) use_.queue.push_back(std::move(entry.local));
    }
    const LocalQueued* head = !use_.queue.empty() && use_.queue[0].queued.unfinished ? use_.queue.data() : nullptr;
    // Unless it is read whole, the recorder may hide older work.
    known_.work_lasts = head != nullptr && head->age_ns >= kLastingWork;
    for (const LocalGroup& group : groups_) {
      if (group.on_device) use_.progress = Fingerprint(use_.progress, group.member.issued);
    }
    // A watchdog that gets stuck stops telling what is unfinished. That is no progress.
    if (head != nullptr) {
      known_.head = Fingerprint(head->queued.operation.sequence, head->id);
    } else if (std::ranges::none_of(groups_, [](const LocalGroup& one) { return one.member.completion_unknown; })) {
      known_.head = 0;
    }
    if (known_.head != 0) use_.progress = Fingerprint(use_.progress, known_.head);

    Device& device = use_.device;
    const std::deque<NcclCall>& calls = known_.log.calls();
    device.calls.assign(calls.end() - static_cast<ptrdiff_t>(std::min(calls.size(), kCallsShown)), calls.end());
    AddCommunicators();
    if (live_.empty() && calls_.by_tid.empty() && calls.empty()) return;
    // NCCL reads them once, as it makes its first communicator.
    if (!known_.settings && (!live_.empty() || AnyCallIs(GpuCallKind::kConnecting))) {
      known_.settings = SettingsOf(process_);
    }
    device.settings = known_.settings;
    const Layout* layout = live_.empty() ? LayoutOf(process_, *Libraries(process_)[0]) : live_.begin()->second.layout;
    if (layout == nullptr) {
      job_.AddGap({GapCode::kUnknownNcclLayout,
                   "this build of NCCL has no DWARF, and accessors that torchbpf cannot decode, so its "
                   "communicators are not read",
                   process_.pid()});
      return;
    }
    device.nccl_version = VersionText(layout->version);
    device.layout = layout->source;
    if (!live_.empty()) use_.gpu = live_.begin()->second.gpu;
  }

  const JobView& job_;
  const ProcessView& process_;
  python::Interpreter* python_;
  Known& known_;
  const Role& role_;
  const CallsOfProcess& calls_;
  bool wait_lasts_;
  GpuUse& use_;
  std::list<LocalGroup>& groups_;
  bool thorough_;
  std::map<Address, LiveCommunicator> live_;
  std::set<Address> unclaimed_;
  std::vector<LocalGroup> half_made_;
  std::vector<Recorded> recorded_;
  std::vector<Ordered> queue_;
  std::vector<Ordered> bare_queue_;
};

struct Relevance {
  int space_version = -1;
  bool on_purpose = false;
  bool suspected = false;
};

// PyTorch's CUDA builds load NCCL whether or not there is a GPU.
bool MayUseNccl(const ProcessView& process) {
  auto& known = process.State<Relevance>();
  if (std::exchange(known.space_version, process.space_version) != process.space_version) {
    const auto maps = [&](auto is_it) {
      return std::ranges::any_of(process.space->mappings(),
                                 [&](const Mapping& mapping) { return is_it(Basename(mapping.path)); });
    };
    known.on_purpose = maps(IsGpuDriver) || !maps(IsTorchForGpus);
  }
  return (known.on_purpose || known.suspected) && !Libraries(process).empty();
}

std::vector<ProbeSite> CallSites(const Readings& readings, const ProcessView& process) {
  std::vector<ProbeSite> sites;
  const auto is_rank = [&](const ProcessView* which) { return readings.ranks.memberships.Of(*which).is_rank; };
  const bool worker = !is_rank(&process) && (std::ranges::any_of(readings.job.ForkAncestorsOf(process), is_rank) ||
                                             !readings.roles.Of(process).may_be_rank());
  if (worker || !MayUseNccl(process)) return sites;
  for (const Module* library : Libraries(process)) {
    std::ranges::move(ProbeSitesOf(process, *library), std::back_inserter(sites));
  }
  return sites;
}

}  // namespace
}  // namespace torchbpf::nccl

namespace torchbpf {

PerProcess<GpuUse> ReadNccl(const JobView& job, const python::Interpreters& pythons, const ProcessRoles& roles,
                            const GpuCalls& calls, LocalGroups& groups) {
  PerProcess<GpuUse> uses;
  for (const auto& [pid, process] : job.processes) {
    if (!process.readable()) continue;
    if (calls.any_lasts) process.State<nccl::Relevance>().suspected = true;
    if (!nccl::MayUseNccl(process)) continue;
    nccl::Reading(job, process, pythons.Of(process), roles.Of(process), calls, groups[process], uses[process]).Take();
  }
  return uses;
}

Runtime NcclRuntime() { return {.probes = {{nccl::kCallProbe, nccl::CallSites}}}; }

}  // namespace torchbpf
