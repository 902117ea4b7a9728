#include "runtimes/shared_memory/vllm_ring.h"

#include <algorithm>

#include "runtimes/cpython/ended.h"
#include "runtimes/cpython/reach.h"
#include "runtimes/readings.h"
#include "runtimes/shared_memory/sharers.h"

namespace torchbpf {
namespace {

using python::Interpreter;
using python::PyFrame;
using python::PyThread;

constexpr size_t kMaxReaders = 1024;
constexpr int kWriter = -1;
constexpr Nanos kLastingWait = 200 * kMillisecond;

std::string NameOfRing(python::Objects& objects, Address queue) {
  if (objects.TypeName(queue) != "MessageQueue") return "";
  return objects.String(
      objects.Attribute(objects.Attribute(objects.Attribute(queue, "buffer"), "shared_memory"), "_name"));
}

struct Ends {
  std::map<int, std::vector<Party>> threads;  // By reader, or kWriter.
  std::vector<Party> unplaced;                // Processes that map the ring, but whose end of it was not found.
};

Ends EndsOfRing(const Readings& readings, const ProcessView& own, const Mapping& mapping, const std::string& name,
                Nanos since) {
  Ends ends;
  for (const ProcessView* process : SharersOf(readings.job, own, mapping)) {
    Interpreter* python = readings.python.Of(*process);
    if (python == nullptr) continue;
    bool placed = false;
    for (const auto& [tid, thread] : python->threads()) {
      const python::Reach& reach = ReachOf(readings.job, *python, thread, since);
      for (const Address queue : reach.objects) {
        if (NameOfRing(python->objects(), queue) != name) continue;
        const auto end = static_cast<int>(
            python->objects().Signed(python->objects().Attribute(queue, "local_reader_rank")).value_or(kWriter));
        if (!reach.Mentions({end == kWriter ? "enqueue" : "dequeue", "broadcast_object"})) continue;
        ends.threads[end].push_back(thread.view->AsParty());
        placed = true;
      }
    }
    if (!placed) ends.unplaced.push_back({Party::Kind::kProcess, process->pid()});
  }
  return ends;
}

// The call keeps the time at which it began, by the clock that we use too.
Nanos StartOfCall(Interpreter& python, const PyFrame& call) {
  Address start = python.frames().Local(call, "start_time");
  if (start == 0) start = python.objects().Attribute(python.frames().Local(call, "read_timeout"), "started");
  const double seconds = python.objects().TypeName(start) == "float"
                             ? python.memory().Read<double>(start + python.layout().body).value_or(0)
                             : 0;
  return seconds > 0 && seconds < 1e9 ? static_cast<Nanos>(seconds * kSecond) : 0;
}

void AddEnd(const Readings& readings, const ProcessView& own, const Ends& ends, int end, Resource& resource) {
  if (const auto found = ends.threads.find(end); found != ends.threads.end()) {
    resource.parties.insert(resource.parties.end(), found->second.begin(),
                            end == kWriter ? found->second.end() : found->second.begin() + 1);
    return;
  }
  resource.evidence = Evidence::kWeak;
  resource.needs_all = false;
  std::ranges::copy(ends.unplaced, std::back_inserter(resource.parties));
  // No process can take over an end of the ring.
  if (ends.unplaced.empty()) python::AddFailedPeers(readings, own, /*retries=*/false, resource.parties);
}

}  // namespace

std::optional<SeenWait> RingWait(const Readings& readings, Interpreter& python, const PyThread& thread) {
  const PyFrame* call = thread.Find("/shm_broadcast.py", {"acquire_read", "acquire_write"});
  if (call == nullptr) return std::nullopt;
  const JobView& job = readings.job;
  const ThreadView& view = *thread.view;
  python::Objects& objects = python.objects();
  const Address queue = python.frames().Local(*call, "self");
  const Address ring = objects.Attribute(queue, "buffer");
  const auto number = [&](Address object, absl::string_view name) {
    return objects.Unsigned(objects.Attribute(object, name)).value_or(0);
  };
  const Address data = python.memory().Follow(objects.Attribute(objects.Attribute(ring, "shared_memory"), "_buf"),
                                              python.layout().body + kViewData);
  const std::optional<Mapping> mapping = SharedMappingAt(job, python.process(), data);
  const Nanos start = StartOfCall(python, *call);
  std::string flags(1 + std::min(number(ring, "n_reader"), kMaxReaders), '\0');
  if (!mapping || start == 0 ||
      !python.memory().ReadBytes(data + number(ring, "metadata_offset") + number(queue, "current_idx") * flags.size(),
                                 flags.data(), flags.size())) {
    return std::nullopt;
  }
  const bool writes = call->function == "acquire_write";
  const bool for_work = objects.Unsigned(python.frames().Local(*call, "indefinite")) == 1U;
  // In a time namespace of its own, the job's clock is not ours.
  const Nanos age = start > view.facts.start_ns && start < job.now ? job.now - start : 0;
  SeenWait wait{.resource = {.key = absl::StrCat("ring:", view.tid()),
                             .kind = WaitKind::kSharedMemory,
                             .what = writes ? "a free block in vLLM's shared-memory queue"
                                            : "a message in vLLM's shared-memory queue",
                             .needs_all = writes,
                             .evidence = Evidence::kStrong,
                             .basis = "the flags of the ring's block",
                             .advice = for_work ? Advice() : Advice{"vllm_peer_behind"}},
                .must_end = writes,
                .idle = for_work,
                .timed = true,
                .request = !writes && !for_work,
                .polls = for_work,
                .until_changed = start,
                .moves = true,
                .age_ns = age};
  if (age != 0 && age < kLastingWait) return wait;
  const Ends ends = EndsOfRing(readings, python.process(), *mapping, NameOfRing(objects, queue), job.now - age);
  if (!writes) AddEnd(readings, python.process(), ends, kWriter, wait.resource);
  for (int reader = 0; writes && reader + 1 < std::ssize(flags); ++reader) {
    if (flags[0] != 0 && flags[reader + 1] == 0) AddEnd(readings, python.process(), ends, reader, wait.resource);
  }
  return wait;
}

}  // namespace torchbpf
