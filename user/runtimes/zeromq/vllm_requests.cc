// No rule file could say this: under `vllm serve`, vLLM is the user's own code, which built-in rules leave alone.
#include "runtimes/zeromq/vllm_requests.h"

#include "runtimes/readings.h"
#include "runtimes/rpc/remote_calls.h"

namespace torchbpf {
namespace {

constexpr absl::string_view kServerModule = "/vllm/v1/engine/async_llm.py";

// Any engine of the job may have the request.
Key KeyOfEngines() { return {RemoteKey("vllm", "", "").name, /*on_any_host=*/false}; }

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
  if (request == nullptr) return std::nullopt;
  const Address server = python->frames().Local(*request, "self");
  // A request that is queued, or whose answer is not streamed, sleeps on while the engine gets on with its work.
  return SeenWait{.resource = {.key = absl::StrCat("vllm:", view.process->pid()),
                               .kind = WaitKind::kMessage,
                               .what = "the output of vLLM's engine",
                               .needs_all = false,
                               .parties = {{.kind = Party::Kind::kOutside}},
                               .evidence = Evidence::kWeak,
                               .basis = "the engines of its job",
                               .needs = {KeyOfEngines()}},
                  .request = true,
                  .handover_token = LastOutputOf(readings, *python, server),
                  .flows = true};
}

void VllmEngineProvisions(const Readings& readings, const ThreadView& view, std::vector<Provision>& provisions) {
  python::Interpreter* python = view.tid() == view.process->pid() ? readings.python.Of(*view.process) : nullptr;
  const python::PyThread* thread = python != nullptr ? python->ThreadOf(view) : nullptr;
  if (thread != nullptr && thread->Find("/vllm/v1/engine/core.py", {"run_busy_loop"}) != nullptr) {
    provisions.push_back({KeyOfEngines(), Evidence::kWeak});
  }
}

}  // namespace torchbpf
