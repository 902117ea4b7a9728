// No rule file could say this: under `vllm serve`, vLLM is the user's own code, which built-in rules leave alone.
#include "runtimes/zeromq/vllm_requests.h"

#include "runtimes/readings.h"
#include "runtimes/rpc/remote_calls.h"

namespace torchbpf {
namespace {

constexpr absl::string_view kServerModule = "/vllm/v1/engine/async_llm.py";

// A server and its engines have copies of one configuration.
std::optional<Key> KeyOfInstance(python::Objects& objects, Address holder) {
  const std::string& id = objects.String(objects.Attribute(objects.Attribute(holder, "vllm_config"), "instance_id"));
  return id.empty() ? std::nullopt : std::optional(RemoteKey("vllm", id, ""));
}

// One task takes in all outputs, and still has the last. Each bears the time of the engine's step.
uint64_t LastOutputOf(const Readings& readings, python::Interpreter& python, Address server) {
  python::Objects& objects = python.objects();
  const asyncio::EventLoops& loops = readings.event_loops.Of(python.process());
  const auto id = loops.ids.find(objects.Attribute(server, "output_handler"));
  const auto handler = id != loops.ids.end() ? python.threads().find(id->second) : python.threads().end();
  const python::PyFrame* frame =
      handler != python.threads().end() ? handler->second.Find(kServerModule, {"output_handler"}) : nullptr;
  const Address time = frame != nullptr ? objects.Attribute(python.frames().Local(*frame, "outputs"), "timestamp") : 0;
  return objects.TypeName(time) == "float" ? objects.FirstField(time) : 0;
}

}  // namespace

std::optional<SeenWait> VllmRequestWait(const Readings& readings, const ThreadView& view) {
  python::Interpreter* python = view.runs_on != 0 ? readings.python.Of(*view.process) : nullptr;
  const python::PyThread* task = python != nullptr ? python->ThreadOf(view) : nullptr;
  if (task == nullptr || task->Find("/vllm/v1/engine/output_processor.py", {"get"}) == nullptr) return std::nullopt;
  const python::PyFrame* request = task->Find(kServerModule, {"generate", "encode"});
  const Address server = request != nullptr ? python->frames().Local(*request, "self") : 0;
  const std::optional<Key> engine = KeyOfInstance(python->objects(), server);
  if (!engine) return std::nullopt;
  // A request that is queued, or whose answer is not streamed, sleeps on while the engine gets on with its work.
  return SeenWait{.resource = {.key = absl::StrCat("vllm:", view.process->pid()),
                               .kind = WaitKind::kMessage,
                               .what = "the output of vLLM's engine",
                               .needs_all = false,
                               .parties = {{.kind = Party::Kind::kOutside}},
                               .evidence = Evidence::kStrong,
                               .basis = "the engine that has the server's configuration",
                               .needs = {*engine}},
                  .request = true,
                  .handover_token = LastOutputOf(readings, *python, server),
                  .flows = true};
}

void VllmEngineProvisions(const Readings& readings, const ThreadView& view, std::vector<Provision>& provisions) {
  python::Interpreter* python = view.tid() == view.process->pid() ? readings.python.Of(*view.process) : nullptr;
  const python::PyThread* thread = python != nullptr ? python->ThreadOf(view) : nullptr;
  const python::PyFrame* loop =
      thread != nullptr ? thread->Find("/vllm/v1/engine/core.py", {"run_busy_loop"}) : nullptr;
  if (loop == nullptr) return;
  if (std::optional<Key> key = KeyOfInstance(python->objects(), python->frames().Local(*loop, "self"))) {
    provisions.push_back({*std::move(key)});
  }
}

}  // namespace torchbpf
