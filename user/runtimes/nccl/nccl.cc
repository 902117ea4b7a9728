#include "runtimes/nccl/nccl.h"

#include <algorithm>

#include "base/text.h"
#include "runtimes/nccl/members.h"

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
  int64_t issued = 0;  // When last known: a group that is rarely used drops out of the Flight Recorder.
};

struct Known {
  std::map<int, Watched> by_watchdog;
  std::set<Address> addresses;
  Nanos next_scan = 0;
  Nanos scan_interval = kScanInterval;
  bool work_lasts = false;
  CallLog log;
};

// One look at one process.
class Reading {
 public:
  Reading(Scene& scene, ProcessView& process)
      : scene_(scene),
        process_(process),
        known_(process.State<Known>()),
        use_(process.State<GpuUse>()),
        groups_(LocalGroups::Of(scene, process)),
        thorough_(GpuWaitLasts(scene) || known_.work_lasts) {}

  void Take() {
    known_.log.Update(process_);
    FindProcessGroups();
    FindCommunicators();
    if (!known_.by_watchdog.empty()) recorded_ = process_.State<FlightRecorder>().Read(process_, "nccl", thorough_);
    // A group that was destroyed can live on beside a new one of the same name. The first view of a name counts.
    for (auto entry = known_.by_watchdog.rbegin(); entry != known_.by_watchdog.rend(); ++entry) {
      AddProcessGroup(entry->first, entry->second);
    }
    AddBareCommunicators();
    for (const auto& [tid, call] : use_.calls) {
      if (call.kind == GpuCall::Kind::kConnecting) AddJoining(process_.threads.at(tid), call);
    }
    Publish();
  }

 private:
  void FindProcessGroups() {
    std::erase_if(known_.by_watchdog, [&](const auto& entry) { return !process_.threads.contains(entry.first); });
    for (const auto& [tid, thread] : process_.threads) {
      if (!known_.by_watchdog.contains(tid) && (thread.ran || thorough_) && IsWatchdog(thread)) {
        if (std::optional<ProcessGroup> group = ProcessGroupOf(thread)) known_.by_watchdog[tid] = {*std::move(group)};
      }
    }
    for (auto& [tid, watched] : known_.by_watchdog) {
      use_.watchdogs.insert(tid);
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
    return std::ranges::any_of(scene_.ForkAncestorsOf(process_), [&](ProcessView* ancestor) {
      const std::optional<LiveCommunicator> theirs =
          ancestor->readable() ? ReadCommunicator(*ancestor, address) : std::nullopt;
      return theirs && theirs->facts.id == id;
    });
  }

  void FindCommunicators() {
    if (process_.forked() && !process_.role.empty()) return;
    std::set<Address> addresses = std::exchange(known_.addresses, {});
    const std::vector<Address> listed = ListedCommunicators(process_);
    addresses.insert(listed.begin(), listed.end());
    for (const NcclCall& call : known_.log.calls()) addresses.insert(call.communicator);
    const bool scan_is_due = scene_.now >= known_.next_scan;
    if (GpuWaitLasts(scene_) && scan_is_due && listed.empty() && known_.by_watchdog.empty() &&
        MayHaveUnlisted(process_)) {
      known_.next_scan = scene_.now + known_.scan_interval;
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

  bool Entering() const {
    return std::ranges::any_of(use_.calls,
                               [](const auto& call) { return call.second.kind == GpuCall::Kind::kEntering; });
  }

  LocalGroup& AddGroup(const ProcessGroup& group) {
    return groups_.emplace_back(LocalGroup{.name = group.name,
                                           .backend = "nccl",
                                           .store = group.store,
                                           .rank = group.rank,
                                           .size = group.size,
                                           .on_device = true,
                                           .connected = false});
  }

  void NoteGraphs(bool captured, LocalGroup& group) {
    group.uncounted = captured || use_.replays_graphs;
    if (!group.uncounted) return;
    scene_.gaps.insert({"cuda_graph_replay",
                        "the job replays CUDA graphs, whose collectives no counter or probe sees. A rank is taken to "
                        "be late if it does not wait for its GPU",
                        process_.pid()});
  }

  void AddProcessGroup(int watchdog, Watched& watched) {
    LocalGroup& group = AddGroup(watched.group);
    const LiveCommunicator* own = nullptr;
    for (const Address address : watched.communicators) {
      const auto live = live_.find(address);
      if (live != live_.end() && own == nullptr && live->second.facts.size == group.size) own = &live->second;
      unclaimed_.erase(address);
    }
    NoteGraphs(own != nullptr && own->in_graph, group);
    const auto call = use_.calls.find(watchdog);
    const bool trusted = static_cast<Nanos>(process_.threads.at(watchdog).record.asleep_ns) < kWatchdogStuck &&
                         (call == use_.calls.end() || !call->second.lasting);
    const std::optional<WorkList> works =
        recorded_.empty() ? ReadWorkList(process_, watched.group, scene_.now) : std::nullopt;
    if (!recorded_.empty()) {
      FromRecorder(process_, recorded_, trusted, group, queue_);
      if (group.member.recent.empty()) group.member.issued = watched.issued;
      group.exact = !group.member.recent.empty() || own == nullptr || own->launched == 0;
    } else if (works) {
      FromWorkList(*works, scene_.now, trusted, group, queue_);
    } else if (own != nullptr) {
      FromCommunicator(*own, known_.log, Entering(), group, queue_);
    }
    if (own != nullptr && !group.member.completion_unknown) AddDetails(*own, known_.log, group);
    watched.issued = group.member.issued;
    group.connected = own != nullptr || group.member.issued > 1;
    group.one_host = own != nullptr && own->one_host;
  }

  void AddBareCommunicators() {
    std::map<std::string, int> holders;
    for (const Address address : unclaimed_) ++holders[live_.at(address).facts.id];
    for (const Address address : unclaimed_) {
      const LiveCommunicator& live = live_.at(address);
      if (holders[live.facts.id] > 1) {
        scene_.gaps.insert({"ranks_share_process",
                            absl::StrCat("pid ", process_.pid(),
                                         " drives several ranks of one communicator. Its waits for their GPUs are "
                                         "seen, but not which rank is behind"),
                            process_.pid()});
      }
      if (holders[live.facts.id] > 1 || live.facts.size == 1) continue;
      LocalGroup& group = groups_.emplace_back(LocalGroup{.name = live.facts.id,
                                                          .backend = "nccl",
                                                          .rank = live.facts.rank,
                                                          .size = live.facts.size,
                                                          .on_device = true,
                                                          .one_host = live.one_host,
                                                          .anonymous = true});
      NoteGraphs(live.in_graph, group);
      FromCommunicator(live, known_.log, Entering(), group, bare_queue_);
      if (!live.launched && GpuWaitLasts(scene_) && group.uncounted) {
        scene_.gaps.insert({"nccl_counts_unknown",
                            "this NCCL is stripped of DWARF or older than 2.24, so its collectives cannot be counted. "
                            "A rank is taken to be late if it does not wait for its GPU",
                            process_.pid()});
      }
    }
  }

  void AddJoining(const ThreadView& thread, const GpuCall& call) {
    const auto by_this_thread = [&](const LocalGroup& other) {
      return other.joining && other.member.issuer_tid == thread.tid();
    };
    // Which two ranks a communicator for a send is for, or which a split is, cannot be told.
    const auto for_transfer = [](const NativeFrame& frame) {
      return absl::StrContains(frame.function(), "NCCL::pointToPoint");
    };
    if (std::ranges::any_of(groups_, by_this_thread) || std::ranges::any_of(thread.native.frames, for_transfer)) return;
    const std::optional<ProcessGroup> owner = ProcessGroupOf(thread);
    if (!owner && !groups_.empty()) return;
    const auto same_name = [&](const LocalGroup& other) { return other.on_device && other.name == owner->name; };
    if (owner && std::ranges::none_of(groups_, same_name)) AddGroup(*owner);
    LocalGroup& group = owner ? AddGroup(*owner)
                              : groups_.emplace_back(LocalGroup{
                                    .name = "0", .backend = "nccl", .from_launcher = true, .on_device = true});
    group.joining = true;
    group.member = {.issuer_tid = thread.tid(),
                    .pending = {{.name = owner ? "their first collective on group " + owner->name : call.name}}};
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
    if (head != nullptr) use_.progress = Fingerprint(use_.progress, head->queued.operation.sequence);

    Device& device = use_.device;
    const std::deque<NcclCall>& calls = known_.log.calls();
    device.calls.assign(calls.end() - static_cast<ptrdiff_t>(std::min(calls.size(), kCallsShown)), calls.end());
    for (const auto& [address, live] : live_) device.communicators.push_back(live.facts);
    if (live_.empty() && use_.calls.empty() && calls.empty()) return;
    const Layout* layout = live_.empty() ? LayoutOf(process_, *Libraries(process_)[0]) : live_.begin()->second.layout;
    if (layout == nullptr) {
      scene_.gaps.insert({"unknown_nccl_layout",
                          "this build of NCCL has no DWARF, and accessors that torchbpf cannot decode, so its "
                          "communicators are not read",
                          process_.pid()});
      return;
    }
    device.nccl_version = VersionText(layout->version);
    device.layout = layout->source;
    if (!live_.empty()) use_.bus_id = live_.begin()->second.bus_id;
  }

  Scene& scene_;
  ProcessView& process_;
  Known& known_;
  GpuUse& use_;
  std::list<LocalGroup>& groups_;
  bool thorough_;
  std::map<Address, LiveCommunicator> live_;
  std::set<Address> unclaimed_;
  std::vector<Recorded> recorded_;
  std::vector<Ordered> queue_;
  std::vector<Ordered> bare_queue_;
};

class Nccl : public Runtime {
 public:
  void Connect(Scene& scene) override {
    for (auto& [pid, process] : scene.processes) {
      if (!process.readable()) continue;
      if (GpuWaitLasts(scene)) process.State<Relevance>().suspected = true;
      if (!MayUseNccl(process)) continue;
      Reading(scene, process).Take();
      process.State<Relevance>().forked_by_rank =
          std::ranges::any_of(scene.ForkAncestorsOf(process), &ProcessView::is_rank);
    }
  }

  std::optional<SeenWait> WaitOf(Scene& /*scene*/, ThreadView& /*thread*/) override { return std::nullopt; }

  std::vector<ProbeSite> ProbeSites(ProcessView& process) override {
    std::vector<ProbeSite> sites;
    const bool worker = !process.is_rank && (process.State<Relevance>().forked_by_rank || !process.role.empty());
    if (worker || !MayUseNccl(process)) return sites;
    for (const Module* library : Libraries(process)) {
      std::ranges::move(ProbeSitesOf(process, *library), std::back_inserter(sites));
    }
    return sites;
  }

 private:
  // PyTorch's CUDA builds load NCCL whether or not there is a GPU.
  static bool MayUseNccl(ProcessView& process) {
    auto& known = process.State<Relevance>();
    if (std::exchange(known.space_version, process.space_version) != process.space_version) {
      const auto maps = [&](absl::string_view prefix) {
        return std::ranges::any_of(process.space->mappings(), [&](const Mapping& mapping) {
          return absl::StartsWith(Basename(mapping.path), prefix);
        });
      };
      known.on_purpose = maps("libcuda.so") || !maps("libtorch_cuda.so");
    }
    return (known.on_purpose || known.suspected) && !Libraries(process).empty();
  }

  struct Relevance {
    int space_version = -1;
    bool on_purpose = false;
    bool suspected = false;
    bool forked_by_rank = false;
  };
};

}  // namespace
}  // namespace torchbpf::nccl

namespace torchbpf {

std::unique_ptr<Runtime> MakeNccl() { return std::make_unique<nccl::Nccl>(); }

}  // namespace torchbpf
