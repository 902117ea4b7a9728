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
constexpr size_t kMaxBatches = 256;
constexpr Nanos kLastingWait = 200 * kMillisecond;
constexpr absl::string_view kQueueModule = "/shm_broadcast.py";
constexpr absl::string_view kExecutorModule = "/multiproc_executor.py";

struct RingCall {
  Address queue = 0;
  Nanos start = 0;  // By the clock that we use too. 0 where the call does not say.
  bool writes = false;
  bool for_work = false;
};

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

Nanos TimeIn(Interpreter& python, Address number) {
  const double seconds = python.objects().TypeName(number) == "float"
                             ? python.memory().Read<double>(number + python.layout().body).value_or(0)
                             : 0;
  return seconds > 0 && seconds < 1e9 ? static_cast<Nanos>(seconds * kSecond) : 0;
}

// A function's cells have the last of its names.
Address CapturedBy(Interpreter& python, Address function, absl::string_view name) {
  python::Objects& objects = python.objects();
  if (objects.TypeName(function) != "function") return 0;
  const std::vector<Address> names =
      python.frames().SlotNames(python.memory().Follow(function, python.layout().function_code));
  const std::vector<Address> cells =
      objects.Elements(python.memory().Follow(function, python.layout().function_closure), names.size());
  for (size_t i = 0; i < cells.size(); ++i) {
    if (objects.String(names[names.size() - cells.size() + i]) == name) return objects.FirstField(cells[i]);
  }
  return 0;
}

// An engine that could take another request meanwhile polls for the replies to its oldest call.
std::optional<RingCall> PollOfEngine(Interpreter& python, const PyThread& thread) {
  const PyFrame* loop = thread.Find("/engine/core.py", {"_handle_inputs_while_waiting"});
  if (loop == nullptr || (loop != thread.stack.data() && !std::prev(loop)->In(kExecutorModule))) return std::nullopt;
  python::Objects& objects = python.objects();
  const std::vector<Address> futures =
      objects.Elements(objects.Attribute(python.frames().Local(*loop, "future"), "futures_queue"), kMaxBatches);
  const Address test = futures.empty() ? 0 : objects.Attribute(futures.back(), "response_ready");
  const std::vector<Address> queues = objects.Elements(CapturedBy(python, test, "response_mqs"), kMaxReaders);
  const std::vector<Address> replies = objects.Elements(CapturedBy(python, test, "received"), kMaxReaders);
  const Nanos start = TimeIn(python, python.frames().Local(*loop, "spin_deadline"));
  for (size_t i = 0; start != 0 && i < queues.size(); ++i) {
    if (i >= replies.size() || objects.IsScalar(replies[i])) return RingCall{queues[i], start};
  }
  return std::nullopt;
}

std::optional<RingCall> RingCallOf(Interpreter& python, const PyThread& thread) {
  if (std::optional<RingCall> poll = PollOfEngine(python, thread)) return poll;
  const PyFrame* frame = thread.Find(kQueueModule, {"acquire_read", "acquire_write", "spin_until_readable"});
  if (frame == nullptr) return std::nullopt;
  python::Objects& objects = python.objects();
  const auto local = [&](absl::string_view name) { return python.frames().Local(*frame, name); };
  const Address start = local("start_time");
  RingCall call{.queue = local("self"),
                .start = TimeIn(python, start != 0 ? start : objects.Attribute(local("read_timeout"), "started")),
                .writes = frame->function == "acquire_write",
                .for_work = objects.Unsigned(local("indefinite")) == 1U};
  // Only some of a worker's reads of its next order say that they have no end.
  if (const PyFrame* loop = thread.Find(kExecutorModule, {"worker_busy_loop"})) {
    const Address orders = objects.Attribute(python.frames().Local(*loop, "self"), "rpc_broadcast_mq");
    call.for_work = call.for_work || call.queue == orders;
  }
  return call.start != 0 || call.for_work ? std::optional(call) : std::nullopt;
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
  const std::optional<RingCall> call = RingCallOf(python, thread);
  if (!call) return std::nullopt;
  const auto [queue, start, writes, for_work] = *call;
  const JobView& job = readings.job;
  const ThreadView& view = *thread.view;
  python::Objects& objects = python.objects();
  const Address ring = objects.Attribute(queue, "buffer");
  const auto number = [&](Address object, absl::string_view name) {
    return objects.Unsigned(objects.Attribute(object, name)).value_or(0);
  };
  const Address data = python.memory().Follow(objects.Attribute(objects.Attribute(ring, "shared_memory"), "_buf"),
                                              python.layout().body + kViewData);
  const std::optional<Mapping> mapping = SharedMappingAt(job, python.process(), data);
  std::string flags(1 + std::min(number(ring, "n_reader"), kMaxReaders), '\0');
  if (!mapping ||
      !python.memory().ReadBytes(data + number(ring, "metadata_offset") + number(queue, "current_idx") * flags.size(),
                                 flags.data(), flags.size())) {
    return std::nullopt;
  }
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
  // An engine's poll gives the time at which it will stop spinning, which is a second after its start.
  if (start == 0 || (start > job.now - kLastingWait && start < job.now + 2 * kSecond)) return wait;
  const Ends ends = EndsOfRing(readings, python.process(), *mapping, NameOfRing(objects, queue), job.now - age);
  if (!writes) AddEnd(readings, python.process(), ends, kWriter, wait.resource);
  for (int reader = 0; writes && reader + 1 < std::ssize(flags); ++reader) {
    if (flags[0] != 0 && flags[reader + 1] == 0) AddEnd(readings, python.process(), ends, reader, wait.resource);
  }
  return wait;
}

}  // namespace torchbpf
