#include "runtimes/shared_memory/sharers.h"

#include <algorithm>

#include "target/other_processes.h"

namespace torchbpf {
namespace {

// Reading a process's mappings takes its memory-map lock.
constexpr Nanos kMappingsStayFresh = 5 * kSecond;

struct SharedMappings {
  Nanos read_at = 0;
  std::vector<Mapping> all;
};

const std::vector<Mapping>& SharedMappingsOf(const JobView& job, const ProcessView& process) {
  auto& known = process.State<SharedMappings>();
  if (known.read_at == 0 || job.now - known.read_at > kMappingsStayFresh) {
    known = {job.now, MappingsOf(job.target, process.live_tid())};
    std::erase_if(known.all, [](const Mapping& mapping) { return !mapping.shared || !mapping.writable; });
  }
  return known.all;
}

}  // namespace

std::optional<Mapping> SharedMappingAt(const JobView& job, const ProcessView& process, Address address) {
  for (const Mapping& mapping : SharedMappingsOf(job, process)) {
    if (address >= mapping.start && address < mapping.end) return mapping;
  }
  return std::nullopt;
}

std::vector<const ProcessView*> SharersOf(const JobView& job, const ProcessView& process, const Mapping& mapping) {
  const auto same = [&](const Mapping& other) {
    return other.device == mapping.device && other.inode == mapping.inode;
  };
  std::vector<const ProcessView*> sharers;
  for (const auto& [pid, other] : job.processes) {
    if (&other != &process && other.readable() && std::ranges::any_of(SharedMappingsOf(job, other), same)) {
      sharers.push_back(&other);
    }
  }
  return sharers;
}

}  // namespace torchbpf
