#include "runtimes/rpc/rpc.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "runtimes/futex.h"
#include "runtimes/readings.h"
#include "runtimes/rpc/remote_calls.h"
#include "target/std_types.h"

namespace torchbpf {
namespace {

using python::Interpreter;
using python::PyFrame;
using python::PyThread;

constexpr absl::string_view kApi = "/torch/distributed/rpc/api.py";
constexpr absl::string_view kAgentSymbol = "_ZN5torch11distributed3rpc8RpcAgent16currentRpcAgent_E";
constexpr Address kNameWithin = 64;
constexpr size_t kWordsOfAnAgent = 256;
constexpr size_t kMaxRpcWorkers = 16384;

// A WorkerInfo: a name, and then a number.
struct Identity {
  std::string name;
  int id = -1;
};

Identity IdentityIn(Memory& memory, Address object) {
  for (Address field = object; object != 0 && field < object + kNameWithin; field += 8) {
    if (const std::optional<StdString> name = ReadStdString(memory, field)) {
      return {name->text, memory.Read<int16_t>(name->end).value_or(-1)};
    }
  }
  return {};
}

// The workers of one call of init_rpc.
struct RpcWorld {
  Address first_node = 0;
  uint64_t size = 0;
  std::string name;  // Empty if they cannot be read.
};

// An agent has a hash table from each worker's name to the URL that it listens at. All agents of a world have the same
// entries, and the kernel has chosen their ports, so the entries name the world on any host.
RpcWorld WorldOfAgent(Memory& memory, Address agent, const RpcWorld& known) {
  const auto url_in = [&](Address node) {
    const std::optional<StdString> worker = LooksLikePointer(node) ? ReadStdString(memory, node + 8) : std::nullopt;
    const std::optional<StdString> url = worker ? ReadStdString(memory, worker->end) : std::nullopt;
    return url && absl::StrContains(url->text, "://") ? absl::StrCat(worker->text, " ", url->text) : "";
  };
  const std::vector<uint64_t> words = memory.Words(agent, kWordsOfAnAgent);
  for (size_t i = 0; i + 1 < words.size(); ++i) {
    const uint64_t size = words[i + 1];
    if (words[i] == known.first_node && size == known.size && size != 0) return known;
    if (size == 0 || size > kMaxRpcWorkers || url_in(words[i]).empty()) continue;
    uint64_t sum = 0;
    Address node = words[i];
    for (uint64_t count = 0; count < size; ++count, node = memory.Follow(node)) sum += DigestOf(url_in(node));
    return {words[i], size, absl::StrCat(sum)};
  }
  return {};
}

struct RpcAgent {
  bool read = false;
  Identity identity;  // Its name is empty if the process has no agent.
  RpcWorld world;
  int root = 0;

  // Where the world has no name, it is taken to be the process's job on this host.
  Key KeyOf(absl::string_view sort, absl::string_view id) const {
    return {RemoteKey(sort, world.name, id).name, !world.name.empty()};
  }
};

const RpcAgent& AgentOf(const JobView& job, Interpreter& python) {
  auto& agent = python.Notes<RpcAgent>();
  const ProcessView& process = python.process();
  // A forked child has only a copy of its parent's agent, without the threads.
  const auto serves = [](const auto& thread) { return absl::StartsWith(thread.second.facts.name, "TP_"); };
  if (std::exchange(agent.read, true) || std::ranges::none_of(process.threads, serves)) return agent;
  const Module* torch = process.space->ModuleNamed("libtorch_cpu");
  const Address object = python.memory().Follow(torch != nullptr ? torch->Exported(kAgentSymbol).value_or(0) : 0);
  agent.identity = IdentityIn(python.memory(), object);
  if (agent.identity.name.empty()) return agent;
  auto& world = process.State<RpcWorld>();
  agent.world = world = WorldOfAgent(python.memory(), object, world);
  agent.root = job.RootOf(process.pid());
  return agent;
}

// The processes of the caller's world that we watch, itself among them.
std::vector<Interpreter*> WorkersInSight(const Readings& readings, Interpreter& caller) {
  const RpcAgent& own = AgentOf(readings.job, caller);
  std::vector<Interpreter*> workers;
  for (const auto& [pid, process] : readings.job.processes) {
    Interpreter* python = process.uid() == caller.process().uid() ? readings.python.Of(process) : nullptr;
    const RpcAgent* agent = python != nullptr ? &AgentOf(readings.job, *python) : nullptr;
    if (agent != nullptr && !agent->identity.name.empty() && agent->world.name == own.world.name &&
        (!own.world.name.empty() || agent->root == own.root)) {
      workers.push_back(python);
    }
  }
  return workers;
}

std::string NameOfFunction(Interpreter& python, Address function) {
  if (python.objects().TypeName(function) != "function") return "";
  return python.objects().String(python.memory().Follow(python.memory().Follow(function, python.layout().function_code),
                                                        python.layout().code_name));
}

// Null unless it is a thread of the agent's pool that runs a call.
const PyFrame* HandlerFrame(const PyThread& thread) {
  return thread.Find("/torch/distributed/rpc/internal.py", {"_run_function"});
}

// A caller names its callee in either way.
std::string NameOfNumber(int64_t id) { return absl::StrCat("worker ", id); }
std::array<std::string, 2> NamesOf(const Identity& worker) { return {worker.name, NameOfNumber(worker.id)}; }

// All of these are weak: a call has no id that we can read, so the thread may run another call of the same function.
void RpcProvisions(const Readings& readings, const ThreadView& view, std::vector<Provision>& provisions) {
  Interpreter* python = view.script.empty() ? nullptr : readings.python.Of(*view.process);
  const PyThread* thread = python != nullptr ? python->ThreadOf(view) : nullptr;
  if (thread == nullptr) return;
  const RpcAgent& agent = AgentOf(readings.job, *python);
  if (agent.identity.name.empty()) return;
  const auto provide = [&](absl::string_view sort, absl::string_view id) {
    provisions.push_back({agent.KeyOf(sort, id), Evidence::kWeak});
  };
  if (thread == python->MainThread() && thread->Find(kApi, {"shutdown"}) == nullptr) provide("shutdown", "");
  const PyFrame* frame = HandlerFrame(*thread);
  const std::vector<Address> call = frame != nullptr
                                        ? python->objects().Elements(python->frames().Local(*frame, "python_udf"), 1)
                                        : std::vector<Address>();
  if (call.empty()) return;
  provide("any_call", "");
  for (const std::string& name : NamesOf(agent.identity)) {
    provide("call", absl::StrCat(name, "\n", NameOfFunction(*python, call[0])));
    provide("pool", name);
  }
}

void FollowCall(const Readings& readings, Interpreter& python, const PyThread& thread, SeenWait& wait) {
  python::Objects& objects = python.objects();
  const Address to = python.frames().Local(thread.stack[0], "to");
  const std::optional<int64_t> id = objects.Signed(to);
  const std::string callee = id                     ? NameOfNumber(*id)
                             : objects.IsScalar(to) ? objects.String(to)
                                                    : IdentityIn(python.memory(), objects.FirstField(to)).name;
  const std::string function = NameOfFunction(python, python.frames().Local(thread.stack[0], "func"));
  const RpcAgent& agent = AgentOf(readings.job, python);
  wait.resource.what = absl::StrCat("an RPC", function.empty() ? "" : " of ", function, " on ", callee);
  wait.resource.needs = {agent.KeyOf("call", absl::StrCat(callee, "\n", function)), agent.KeyOf("pool", callee)};
  wait.resource.parties = {{.kind = Party::Kind::kOutside, .note = "a callee that runs no call in Python"}};
  const auto is_callee = [&](Interpreter* worker) {
    return std::ranges::count(NamesOf(AgentOf(readings.job, *worker).identity), callee) > 0;
  };
  if (std::ranges::none_of(WorkersInSight(readings, python), is_callee)) {
    MarkUnseen(readings.job, *thread.view, "an RPC that no thread in sight runs", wait);
  }
}

// A future does not say whom it has asked. False if it cannot be that of a call.
bool FollowFuture(const Readings& readings, Interpreter& python, const ThreadView& view, SeenWait& wait) {
  const RpcAgent& agent = AgentOf(readings.job, python);
  if (agent.identity.name.empty() || !readings.gloo.Of(*view.process)->pending().empty()) return false;
  wait.resource.needs = {agent.KeyOf("any_call", "")};
  wait.resource.basis = "the threads that are in some call";
  const std::vector<Interpreter*> workers = WorkersInSight(readings, python);
  for (const Interpreter* worker : workers) {
    for (const auto& [tid, thread] : worker->threads()) {
      if (tid != view.tid() && HandlerFrame(thread) != nullptr) return true;
    }
  }
  // backward() waits for a future too, while the autograd engine's threads work.
  if (workers.size() >= agent.world.size || view.FindFrame("torch::autograd::Engine::execute") != nullptr) return false;
  MarkUnseen(readings.job, view, "a future, probably of an RPC that no thread in sight runs", wait);
  return true;
}

// It cannot be read whether a call is queued or runs, but it can that the pool has no thread left.
void NoteFullPool(const Readings& readings, Interpreter& python, const PyThread& thread, Resource& resource) {
  if (HandlerFrame(thread) == nullptr) return;
  size_t busy = 0;
  for (const auto& [tid, view] : python.process().threads) {
    if (view.facts.name != thread.view->facts.name) continue;
    const PyThread* other = python.ThreadOf(view);
    if (other == nullptr || HandlerFrame(*other) == nullptr) return;
    ++busy;
  }
  resource.reasons.push_back({"rpc_pool_is_full", {AgentOf(readings.job, python).identity.name, absl::StrCat(busy)}});
}

// Each worker calls it when it has nothing more to ask, and a server does so at its start.
SeenWait ShutdownWait(const RpcAgent& agent, const ThreadView& view) {
  return {.resource = {.key = absl::StrCat("rpc:", view.tid()),
                       .kind = WaitKind::kBarrier,
                       .what = "the other workers to call rpc.shutdown()",
                       .evidence = Evidence::kWeak,
                       .basis = "the workers that have not",
                       .needs = {agent.KeyOf("shutdown", "")}}};
}

std::optional<SeenWait> WaitOf(const Readings& readings, const ThreadView& view) {
  const auto in_api = [](const ScriptFrame& script) { return absl::EndsWith(script.frame.file, kApi); };
  const bool awaits_future = std::ranges::any_of(view.native.frames, [](const NativeFrame& frame) {
    return StartsWithAny(frame.function(),
                         {"torch::jit::PythonFutureWrapper::wait", "c10::ivalue::Future::wait",
                          "torch::distributed::rpc::PyRRef::toHere", "torch::distributed::rpc::PyRRef::localValue"});
  });
  if (!FutexCallOf(view) || (!awaits_future && std::ranges::none_of(view.script, in_api))) return std::nullopt;
  Interpreter* python = readings.python.Of(*view.process);
  const PyThread* thread = python != nullptr ? python->ThreadOf(view) : nullptr;
  if (thread == nullptr || thread->stack.empty()) return std::nullopt;
  if (thread->Find(kApi, {"shutdown"}) != nullptr && thread->Find(kApi, {"_wait_all_workers"}) != nullptr) {
    return ShutdownWait(AgentOf(readings.job, *python), view);
  }
  // Calls have a timeout, of a minute unless it is set.
  SeenWait wait{.resource = {.key = absl::StrCat("rpc:", view.tid()),
                             .kind = WaitKind::kRemoteCall,
                             .what = "a future, probably of an RPC",
                             .needs_all = false,
                             .evidence = Evidence::kWeak,
                             .basis = "the function that the callee's thread runs"},
                .timed = true,
                .request = true};
  NoteFullPool(readings, *python, *thread, wait.resource);
  if (thread->stack[0].Is(kApi, {"rpc_sync"})) {
    FollowCall(readings, *python, *thread, wait);
    return wait;
  }
  return awaits_future && FollowFuture(readings, *python, view, wait) ? std::optional(wait) : std::nullopt;
}

}  // namespace

Runtime RpcRuntime() { return {.waits = {{Layer::kFramework, WaitOf}}, .provides = RpcProvisions}; }

}  // namespace torchbpf
