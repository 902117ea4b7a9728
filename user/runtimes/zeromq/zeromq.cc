#include "runtimes/zeromq/zeromq.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "base/text.h"
#include "runtimes/asyncio/callbacks.h"
#include "runtimes/cpython/ended.h"
#include "runtimes/cpython/reach.h"
#include "runtimes/ipc/ipc.h"
#include "runtimes/lasting.h"
#include "runtimes/readings.h"
#include "runtimes/zeromq/sockets.h"
#include "runtimes/zeromq/vllm_requests.h"

namespace torchbpf {
namespace {

using python::Interpreter;
using python::PyThread;
using zeromq::Socket;

constexpr size_t kWrapperWords = 8;
constexpr size_t kMaxSockets = 64;

struct Call {
  std::vector<Socket> sockets;
  bool sends = false;
  bool timed = false;
};

bool InLibzmq(const NativeFrame& frame) { return absl::StartsWith(frame.library(), "libzmq"); }

// pyzmq's object points to libzmq's.
void AddWrapped(Interpreter& python, Rtti& rtti, Address object, Call& call) {
  if (call.sockets.size() >= kMaxSockets || !python.objects().IsInstance(object, "Socket")) return;
  for (const Address word : python.memory().Words(object + python.layout().body, kWrapperWords)) {
    if (std::optional<Socket> socket = zeromq::ReadSocket(python.memory(), rtti, word)) {
      return call.sockets.push_back(*std::move(socket));
    }
  }
}

std::optional<Call> CallOfThread(const Readings& readings, const ThreadView& view) {
  const std::vector<NativeFrame>& frames = view.native.frames;
  const auto inner = std::ranges::find_if_not(frames, &NativeFrame::in_libc);
  const auto caller = std::find_if_not(inner, frames.end(), InLibzmq);
  if (!view.blocked() || caller == inner || caller == frames.end() || caller->in_libc()) return std::nullopt;
  const absl::string_view function = std::prev(caller)->function();
  Memory& memory = *view.process->memory;
  Rtti rtti(memory);
  // On Arm, poll() is a ppoll, which takes a pointer to its timeout.
  const bool timed = IsInSyscall(view, {SYS_ppoll}) ? view.argument(2) != 0 : static_cast<int>(view.argument(2)) >= 0;
  Call call{.sends = absl::StrContains(function, "send"), .timed = timed};
  Interpreter* python = readings.python.Of(*view.process);
  const PyThread* thread = python != nullptr ? python->ThreadOf(view) : nullptr;
  if (thread != nullptr && !thread->stack.empty() && thread->stack[0].Is("/zmq/sugar/poll.py", {"poll"})) {
    python::Objects& objects = python->objects();
    for (const Address entry : objects.Elements(
             objects.Attribute(python->frames().Local(thread->stack[0], "self"), "sockets"), kMaxSockets)) {
      const size_t before = call.sockets.size();
      for (const Address part : objects.Elements(entry, 1)) AddWrapped(*python, rtti, part, call);
      if (call.sockets.size() == before) call.sockets.emplace_back();  // A plain descriptor.
    }
    return call;
  }
  if (!call.sends && !absl::StrContains(function, "recv")) return std::nullopt;
  for (auto frame = inner; frame != caller; ++frame) {
    for (const Address value : frame->Values(memory)) {
      if (std::optional<Socket> socket = zeromq::ReadSocket(memory, rtti, value)) {
        return Call{{*std::move(socket)}, call.sends, call.timed};
      }
    }
  }
  readings.job.AddGap({GapCode::kPeerUnknown,
                       "a ZeroMQ socket is not laid out as torchbpf knows it, so its peer is not followed",
                       view.process->pid()});
  return std::nullopt;
}

// zmq.asyncio keeps the futures of a socket's pending calls in two queues.
std::optional<Call> CallOfTask(const Readings& readings, const ThreadView& view) {
  Interpreter& python = *readings.python.Of(*view.process);
  const asyncio::EventLoops& loops = readings.event_loops.Of(*view.process);
  const asyncio::SuspendedTask& task = loops.tasks.at(view.tid());
  if (view.library_thread || task.awaited == 0 || !loops.loops.at(task.loop).idle ||
      python.ModuleGlobal("zmq.asyncio", "Socket") == 0) {
    return std::nullopt;
  }
  python::Objects& objects = python.objects();
  Rtti rtti(python.memory());
  for (const Address object : NearbyObjects(python, *python.ThreadOf(view))) {
    for (const bool sends : {false, true}) {
      for (const Address event :
           objects.Elements(objects.Attribute(object, sends ? "_send_futures" : "_recv_futures"), kMaxSockets)) {
        // Calls that decode a message chain a future of their own to that.
        const auto leads_to_awaited = [&](Address future) {
          return future == task.awaited ||
                 std::ranges::binary_search(asyncio::ObjectsOfCallbacks(python, future), task.awaited);
        };
        if (std::ranges::none_of(objects.Elements(event, 1), leads_to_awaited)) continue;
        Call call{.sends = sends, .timed = true};
        AddWrapped(python, rtti, object, call);
        return call;
      }
    }
  }
  return std::nullopt;
}

void ExplainLoneSocket(const Readings& readings, const ThreadView& view, const Socket& socket, bool serves,
                       SeenWait& wait) {
  Resource& resource = wait.resource;
  // A server on a TCP port may just have no client at present.
  const bool public_port = serves && absl::StartsWith(*socket.endpoints.begin(), "tcp://");
  // ZeroMQ waits for a lost peer to come back.
  if (!public_port) python::AddFailedPeers(readings, *view.process, /*retries=*/true, resource.parties);
  if (resource.parties.empty()) {
    resource.parties = {{.kind = Party::Kind::kOutside}};
    resource.advice = {"zeromq_unconnected"};
    return;
  }
  wait.request = true;
  wait.polls = resource.listens = false;
  resource.basis = "a socket with no connection, and a process that has died";
  resource.advice = {"zeromq_peer_died"};
}

std::optional<SeenWait> WaitOf(const Readings& readings, const ThreadView& view) {
  if (view.ran && view.facts.asleep_ns < kLastingSleep) return std::nullopt;
  const std::optional<Call> call = view.runs_on != 0 ? CallOfTask(readings, view) : CallOfThread(readings, view);
  if (!call || call->sockets.empty()) return std::nullopt;
  zeromq::Peers peers;
  bool serves = false;
  for (const Socket& socket : call->sockets) {
    zeromq::Peers its = zeromq::PeersOf(readings.job, *view.process, socket);
    serves = serves || (its.bound && !IsOneOf(socket.type, {"pair", "req"}));
    peers.parties.merge(its.parties);
    peers.in_process = peers.in_process || its.in_process;
  }
  const Socket& first = call->sockets[0];
  const std::string name = call->sockets.size() > 1
                               ? Count(call->sockets.size(), "ZeroMQ socket")
                               : absl::StrCat("the ZeroMQ ", absl::AsciiStrToUpper(first.type), " socket",
                                              first.endpoints.empty() ? "" : " at " + *first.endpoints.begin());
  const bool reply = !call->sends && call->sockets.size() == 1 && first.type == "req";
  // A new client can end a server's wait, as it can a loop's that polls.
  SeenWait wait{.resource = {.key = absl::StrCat("zmq:", view.tid()),
                             .kind = WaitKind::kMessage,
                             .what = absl::StrCat(call->sends ? "room to send on "
                                                  : reply     ? "a reply on "
                                                              : "a message on ",
                                                  name),
                             .needs_all = false,
                             .parties = {peers.parties.begin(), peers.parties.end()},
                             .evidence = Evidence::kWeak,
                             .basis = "who is connected to that endpoint",
                             .listens = serves && !call->sends},
                .must_end = call->sends && !view.library_thread,
                .idle = view.library_thread || (!call->sends && !reply),
                .timed = call->timed,
                .request = reply,
                .polls = !call->sends && (serves || (call->timed && view.runs_on == 0))};
  if (call->sends) wait.resource.advice = {"zeromq_queue_full"};
  if (reply) {
    wait.resource.advice = {"zeromq_no_reply"};
  }
  if (peers.in_process) {
    wait.resource.parties.push_back({.kind = Party::Kind::kOutside});
  } else if (peers.parties.empty()) {
    ExplainLoneSocket(readings, view, first, serves, wait);
    // With no one connected, no round of a loop can have brought anything.
    if (view.runs_on == 0) wait.until_changed = view.signs.counters;
  }
  return wait;
}

}  // namespace

Runtime ZeroMqRuntime() {
  return {.waits = {{Layer::kFramework, VllmRequestWait}, {Layer::kFramework, WaitOf}},
          .provides = VllmEngineProvisions};
}

}  // namespace torchbpf
