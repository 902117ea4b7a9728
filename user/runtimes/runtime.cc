#include "runtimes/runtime.h"

#include "base/text.h"

namespace torchbpf {

void MakePoll(const ThreadView& thread, uint64_t progress, SeenWait& wait) {
  wait.timed = wait.polls = true;
  wait.until_changed = Fingerprint(progress, thread.signs.counters);
  wait.needs_tracing = false;
}

std::vector<Probe> ProbesOf(const std::vector<Runtime>& runtimes) {
  std::vector<Probe> probes;
  for (const Runtime& runtime : runtimes) {
    for (const ProbePlan& plan : runtime.probes) probes.push_back(plan.probe);
  }
  return probes;
}

std::vector<ProbeSite> SiteAt(const Probe& probe, const ProcessView& process, const Module* library,
                              absl::string_view symbol, uint64_t cookie) {
  const std::optional<Symbol> function = library != nullptr ? library->binary->file().Find(symbol) : std::nullopt;
  if (!function) return {};
  return {{probe.name, process.pid(), process.live_tid(), process.leader.process_start_ns,
           library->binary->shared_file(), function->address, library->bias, cookie}};
}

}  // namespace torchbpf
