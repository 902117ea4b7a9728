#include "runtimes/cpython/proxies.h"

#include "runtimes/cpython/providers.h"
#include "runtimes/readings.h"

namespace torchbpf::python {
namespace {

constexpr absl::string_view kManagers = "/multiprocessing/managers.py";

// The manager only keeps such an object. It is another client that ends the wait.
std::optional<Signal> SignalOf(Interpreter& python, Address proxy, absl::string_view method) {
  const std::string& type = python.objects().TypeName(proxy);
  if (absl::StrContains(type, "Queue")) {
    if (method == "get") return Signal{proxy, WaitKind::kQueueGet, "an item from a manager's Queue", kPutMethods};
    if (method == "put") return Signal{proxy, WaitKind::kQueuePut, "room in a manager's Queue", kGetMethods};
    if (method == "join") {
      return Signal{proxy, WaitKind::kQueueJoin, "task_done() on a manager's Queue", kTaskDoneMethods};
    }
  }
  if (method == "acquire") return Signal{proxy, WaitKind::kSemaphore, "a manager's lock", kReleaseMethods};
  if (method != "wait") return std::nullopt;
  if (type == "EventProxy") return Signal{proxy, WaitKind::kEvent, "a manager's Event", kSetMethods};
  if (type == "BarrierProxy") {
    return Signal{proxy, WaitKind::kBarrier, "the other parties of a manager's Barrier", kWaitMethods};
  }
  return Signal{proxy, WaitKind::kCondition, "a manager's Condition", kNotifyMethods};
}

// The manager has a thread for each client.
std::vector<Party> ServersOf(const Readings& readings, const std::string& id, const std::string& method) {
  std::vector<Party> servers;
  for (const auto& [pid, process] : readings.job.processes) {
    Interpreter* python = readings.python.Of(process);
    if (python == nullptr) continue;
    for (const auto& [tid, thread] : python->threads()) {
      const PyFrame* loop = thread.Find(kManagers, {"serve_client"});
      if (loop == nullptr || thread.Find("/multiprocessing/connection.py", {"recv"}) != nullptr) continue;
      const auto text = [&](absl::string_view name) {
        return python->objects().String(python->frames().Local(*loop, name));
      };
      if (text("ident") == id && text("methodname") == method) servers.push_back(thread.view->AsParty());
    }
  }
  return servers;
}

}  // namespace

bool IsTimedProxyCall(Interpreter& python, const PyFrame& call) {
  Objects& objects = python.objects();
  std::vector<Address> arguments = objects.Elements(python.frames().Local(call, "args"), 3);
  const std::string& method = objects.String(python.frames().Local(call, "methodname"));
  const size_t position = method == "wait" ? 0 : method == "put" ? 2 : 1;
  const Address timeout = position < arguments.size()
                              ? arguments[position]
                              : objects.DictValue(python.frames().Local(call, "kwds"), "timeout");
  return IsOneOf(objects.TypeName(timeout), {"int", "float"});
}

std::optional<SeenWait> ProxyWait(const Readings& readings, Interpreter& python, const PyThread& thread) {
  const ThreadView& view = *thread.view;
  const PyFrame* call = view.blocked() ? thread.Find(kManagers, {"_callmethod"}) : nullptr;
  if (call == nullptr || !thread.stack[0].Is("/multiprocessing/connection.py", {"_recv"})) return std::nullopt;
  Objects& objects = python.objects();
  const Address proxy = python.frames().Local(*call, "self");
  const std::string& method = objects.String(python.frames().Local(*call, "methodname"));
  SeenWait wait{.resource = {.key = absl::StrCat("proxy:", view.tid())}, .idle = view.library_thread};
  if (const std::optional<Signal> signal = SignalOf(python, proxy, method)) {
    wait.resource.kind = signal->kind;
    wait.resource.what = signal->what;
    if (IsTimedProxyCall(python, *call)) MakePoll(view, 0, wait);
    if (IsWorthSearching(readings.job, view)) {
      FindSharedProviders(readings, python, thread, *signal, wait.timed, wait.resource);
    }
    return wait;
  }
  wait.request = true;
  wait.resource.kind = WaitKind::kProxyCall;
  wait.resource.what = absl::StrCat("a manager to answer ", method, "()");
  wait.resource.needs_all = false;
  wait.resource.evidence = Evidence::kStrong;
  wait.resource.basis = "the call on the manager's stack";
  wait.resource.parties = ServersOf(readings, objects.String(objects.Attribute(proxy, "_id")), method);
  return wait.resource.parties.empty() ? std::nullopt : std::optional(wait);
}

}  // namespace torchbpf::python
