#include "host/host_events.h"

#include <fcntl.h>
#include <syslog.h>

#include <algorithm>
#include <array>
#include <climits>
#include <set>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/text.h"
#include "host/gpu_paths.h"

namespace torchbpf {
namespace {

constexpr ptrdiff_t kMaxLinesOfKind = 16;  // So that a flood of one kind does not push out the others.
constexpr size_t kMaxRecordsRead = 1 << 16;
constexpr size_t kMaxLineSize = 300;
constexpr size_t kMaxBusIds = 1024;

// Null for a line that tells of no fault. Drivers also log when they start, and then with a low priority.
const char* KindOfLine(absl::string_view line, int priority) {
  const bool warns = LOG_PRI(priority) <= LOG_WARNING;
  if (ContainsAny(line, {"NVRM: Xid", "SXid", "fallen off the bus"})) return "xid";
  if (absl::StrContains(line, "ut of memory: Kill")) return "oom";
  if (ContainsAny(line, {"PCIe Bus Error", "error received", "error message received"})) return "aer";
  if (ContainsAny(line, {"DMAR: [DMA", "IO_PAGE_FAULT"})) return "iommu_fault";
  if (StartsWithAny(line, {"mlx5", "infiniband ", "efa "}) && (warns || absl::StrContains(line, "Link down"))) {
    return "adapter";
  }
  return warns && absl::StrContains(line, "amdgpu") ? "amdgpu" : nullptr;
}

}  // namespace

std::string HostName() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

// A record reads "priority,number,microseconds,flags;text".
void HostEvents::ReadLog() {
  if (!log_) log_ = UniqueFd(open("/dev/kmsg", O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  std::array<char, 8192> buffer{};
  for (size_t i = 0; log_ && i < kMaxRecordsRead; ++i) {
    const ssize_t size = read(log_.get(), buffer.data(), buffer.size());
    if (size < 0 && errno == EPIPE) continue;  // Some were overwritten before we came to them.
    if (size <= 0) return;
    for (const absl::string_view line : absl::StrSplit(absl::string_view(buffer.data(), size), '\n')) {
      const std::pair<absl::string_view, absl::string_view> parts = absl::StrSplit(line, absl::MaxSplits(';', 1));
      const std::vector<absl::string_view> fields = absl::StrSplit(parts.first, ',');
      int priority = 0;
      uint64_t microseconds = 0;
      if (fields.size() < 3 || !absl::SimpleAtoi(fields[0], &priority) || !absl::SimpleAtoi(fields[2], &microseconds)) {
        continue;
      }
      const char* kind = KindOfLine(parts.second, priority);
      if (kind == nullptr) continue;
      const auto alike = [&](const auto& other) { return other.second.kind == kind; };
      if (std::ranges::count_if(lines_, alike) == kMaxLinesOfKind) lines_.erase(std::ranges::find_if(lines_, alike));
      lines_.emplace_back(microseconds * 1000, HostEvent{kind, std::string(parts.second.substr(0, kMaxLineSize))});
    }
  }
}

std::vector<HostEvent> HostEvents::Read(Nanos since, const std::vector<GpuUser>& users) {
  ReadLog();
  std::vector<HostEvent> events;
  for (const auto& [time, event] : lines_) {
    if (time >= since) events.push_back(event);
  }
  if (!users.empty()) std::ranges::move(ports_.Read(since), std::back_inserter(events));
  std::set<std::string> said;
  for (const auto& [tid, bus_id] : users) {
    if (const std::optional<HostEvent> full = FullSharedMemory(tid); full && said.insert(full->text).second) {
      events.push_back(*full);
    }
    if (bus_id.empty() || !said.insert(bus_id).second) continue;
    if (obstacles_.size() > kMaxBusIds) obstacles_.clear();
    const auto [known, is_new] = obstacles_.try_emplace(bus_id);
    if (is_new) known->second = PeerToPeerObstacles(bus_id);
    std::ranges::copy(known->second, std::back_inserter(events));
  }
  for (HostEvent& event : events) event.host = HostName();
  return events;
}

}  // namespace torchbpf
