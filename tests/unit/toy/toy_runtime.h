// A whole runtime module, for an imaginary library whose turnstile lets one thread through at a time. It is the
// example to copy: nothing outside this folder knows of it, but for the list that it is added to.
#pragma once

#include "runtimes/futex.h"
#include "runtimes/owners.h"
#include "runtimes/readings.h"

namespace torchbpf::toy {

struct Turnstile {
  uint32_t futex;
  uint32_t inside;  // The id of the thread that has gone in.
};

// A module that is built into the program keeps its BPF program beside it, in a file that ends in .bpf.c.
inline constexpr Probe kEnterProbe = {.name = "toy_enter", .program = "on_toy_enter", .records_kept = 2};

struct Visitors {
  std::vector<uint32_t> tickets;
};

inline void TakeRecords(const Readings& /*readings*/, const ProcessView& process) {
  for (const ProbeRecord& record : std::exchange(process.inboxes[kEnterProbe.name].records, {})) {
    process.State<Visitors>().tickets = {record.As<uint32_t>()};
  }
}

inline std::optional<SeenWait> WaitOf(const Readings& readings, const ThreadView& thread) {
  const std::optional<FutexCall> call = FutexCallOf(thread);
  if (!call || thread.FindFrame("toy_enter") == nullptr) return std::nullopt;
  const ProcessView& process = *thread.process;
  Resource resource{.key = KeyOf(process, call->address), .kind = WaitKind::kLock, .what = "the turnstile"};
  for (const uint32_t ticket : process.State<Visitors>().tickets) {
    resource.what = absl::StrCat(resource.what, ", with ticket ", ticket);
  }
  const uint32_t inside = process.memory->Read<Turnstile>(call->address).value_or(Turnstile{}).inside;
  if (const std::optional<Party> owner = OwnerByTid(readings.job, thread, inside, call->address)) {
    resource.parties = {*owner};
  }
  return LockWait(readings.job, thread, std::move(resource));
}

inline std::vector<ProbeSite> Sites(const Readings& /*readings*/, const ProcessView& process) {
  return SiteAt(kEnterProbe, process, process.space->ModuleNamed("libtoy.so"), "toy_enter");
}

inline Runtime ToyRuntime() {
  return {.inspect = TakeRecords, .waits = {{Layer::kThreadPool, WaitOf}}, .probes = {{kEnterProbe, Sites}}};
}

}  // namespace torchbpf::toy
