#include "runtimes/rpc/rpc.h"

#include <algorithm>

#include "runtimes/futex.h"
#include "runtimes/readings.h"
#include "target/std_types.h"

namespace torchbpf {
namespace {

using python::Interpreter;
using python::PyFrame;
using python::PyThread;

constexpr absl::string_view kApi = "/torch/distributed/rpc/api.py";
constexpr absl::string_view kAgentSymbol = "_ZN5torch11distributed3rpc8RpcAgent16currentRpcAgent_E";
constexpr Address kNameWithin = 64;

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

// Its name is empty if the process has no RPC agent.
Identity IdentityOf(const ProcessView& process) {
  const Module* torch = process.space->ModuleNamed("libtorch_cpu");
  return IdentityIn(*process.memory,
                    process.memory->Follow(torch != nullptr ? torch->Exported(kAgentSymbol).value_or(0) : 0));
}

// Those of the caller's job that have an agent. A forked child has only a copy of its parent's.
std::vector<Interpreter*> Peers(const Readings& readings, const ProcessView& caller) {
  std::vector<Interpreter*> peers;
  const auto has_agent_threads = [](const auto& thread) { return absl::StartsWith(thread.second.facts.name, "TP_"); };
  for (const auto& [pid, process] : readings.job.processes) {
    Interpreter* python = readings.python.Of(process);
    if (python == nullptr || readings.job.RootOf(pid) != readings.job.RootOf(caller.pid())) continue;
    if (std::ranges::any_of(process.threads, has_agent_threads) && !IdentityOf(process).name.empty()) {
      peers.push_back(python);
    }
  }
  return peers;
}

std::string NameOfFunction(Interpreter& python, Address function) {
  if (python.objects().TypeName(function) != "function") return "";
  return python.objects().String(python.memory().Follow(python.memory().Follow(function, python.layout().function_code),
                                                        python.layout().code_name));
}

// The threads of its pool that are in a call, with the name of the function that each runs.
std::vector<std::pair<Party, std::string>> Handlers(Interpreter& python) {
  std::vector<std::pair<Party, std::string>> handlers;
  for (const auto& [tid, thread] : python.threads()) {
    const PyFrame* frame = thread.Find("/torch/distributed/rpc/internal.py", {"_run_function"});
    const std::vector<Address> call = frame != nullptr
                                          ? python.objects().Elements(python.frames().Local(*frame, "python_udf"))
                                          : std::vector<Address>();
    if (!call.empty()) handlers.emplace_back(thread.view->AsParty(), NameOfFunction(python, call[0]));
  }
  return handlers;
}

void AddHandlers(Interpreter& callee, const ThreadView& caller, const std::string& function, Resource& resource) {
  const std::vector<std::pair<Party, std::string>> handlers = Handlers(callee);
  for (const auto& [party, name] : handlers) {
    if (name == function && party.tid != caller.tid()) resource.parties.push_back(party);
  }
  if (!resource.parties.empty()) return;
  for (const auto& [party, name] : handlers) resource.parties.push_back(party);
  resource.basis = "the callee's threads that are in other calls";
  if (handlers.empty()) {
    resource.parties = {{.kind = Party::Kind::kOutside, .note = "a callee that runs no call in Python"}};
  } else {
    absl::StrAppend(&resource.what, ", which is queued behind other calls");
    resource.advice = {"rpc_pool_exhausted"};
  }
}

void FollowCall(const Readings& readings, Interpreter& python, const PyThread& thread, const PyFrame& call,
                SeenWait& wait) {
  python::Objects& objects = python.objects();
  const Address to = python.frames().Local(call, "to");
  const std::optional<int64_t> id = objects.Signed(to);
  const std::string name =
      objects.IsScalar(to) ? objects.String(to) : IdentityIn(python.memory(), python.objects().FirstField(to)).name;
  const std::string function = NameOfFunction(python, python.frames().Local(call, "func"));
  wait.resource.what = absl::StrCat("an RPC", function.empty() ? "" : " of ", function, " on ",
                                    id ? absl::StrCat("worker ", *id) : name);
  for (Interpreter* peer : Peers(readings, python.process())) {
    const Identity identity = IdentityOf(peer->process());
    if (id ? identity.id == *id : identity.name == name) {
      return AddHandlers(*peer, *thread.view, function, wait.resource);
    }
  }
  wait.resource.parties = {{.kind = Party::Kind::kOutside}};
  wait.request = false;
  readings.job.AddGap({GapCode::kRemoteCallUnseen,
                       absl::StrCat("pid ", python.process().pid(), " waits for an RPC whose callee is not watched"),
                       python.process().pid()});
}

// Each worker calls it when it has nothing more to ask, and a server does so at its start.
SeenWait ShutdownWait(const Readings& readings, const ThreadView& view) {
  SeenWait wait{.resource = {.key = absl::StrCat("rpc:", view.tid()),
                             .kind = WaitKind::kBarrier,
                             .what = "the other workers to call rpc.shutdown()",
                             .evidence = Evidence::kWeak,
                             .basis = "the workers that have not"}};
  for (Interpreter* peer : Peers(readings, *view.process)) {
    const PyThread* main = peer->MainThread();
    if (main != nullptr && main->Find(kApi, {"shutdown"}) == nullptr) {
      wait.resource.parties.push_back(main->view->AsParty());
    }
  }
  return wait;
}

std::optional<SeenWait> WaitOf(const Readings& readings, const ThreadView& view) {
  const auto in_api = [](const ScriptFrame& script) { return absl::EndsWith(script.frame.file, kApi); };
  const bool awaits_future = view.FindFrame("torch::jit::PythonFutureWrapper::wait") != nullptr ||
                             view.FindFrame("c10::ivalue::Future::wait") != nullptr;
  if (!FutexCallOf(view) || (!awaits_future && std::ranges::none_of(view.script, in_api))) return std::nullopt;
  Interpreter* python = readings.python.Of(*view.process);
  const PyThread* thread = python != nullptr ? python->ThreadOf(view) : nullptr;
  if (thread == nullptr || thread->stack.empty()) return std::nullopt;
  if (thread->Find(kApi, {"shutdown"}) != nullptr && thread->Find(kApi, {"_wait_all_workers"}) != nullptr) {
    return ShutdownWait(readings, view);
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
  if (thread->stack[0].Is(kApi, {"rpc_sync"})) {
    FollowCall(readings, *python, *thread, thread->stack[0], wait);
    return wait;
  }
  // A future does not say whom it has asked.
  if (!awaits_future || !readings.gloo.Of(*view.process)->pending().empty() || IdentityOf(*view.process).name.empty()) {
    return std::nullopt;
  }
  for (Interpreter* peer : Peers(readings, *view.process)) {
    for (const auto& [party, name] : Handlers(*peer)) {
      if (party.tid != view.tid()) wait.resource.parties.push_back(party);
    }
  }
  wait.resource.basis = "the threads that are in some call";
  return wait.resource.parties.empty() ? std::nullopt : std::optional(wait);
}

}  // namespace

Runtime RpcRuntime() { return {.waits = {{Layer::kFramework, WaitOf}}}; }

}  // namespace torchbpf
