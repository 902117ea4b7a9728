#include "host/host_events.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <climits>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/text.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxLines = 32;
constexpr size_t kMaxRecordsRead = 1 << 16;
constexpr size_t kMaxLineSize = 300;
constexpr size_t kMaxPorts = 256;
constexpr const char* kAdapters = "/sys/class/infiniband";

std::vector<std::filesystem::path> Entries(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> entries;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end;
       !error && entry != end && entries.size() < kMaxPorts; entry.increment(error)) {
    entries.push_back(entry->path());
  }
  std::ranges::sort(entries);
  return entries;
}

// The files read like "1: DOWN" and "2: Polling".
std::string StateIn(const std::filesystem::path& file) {
  const std::string text = ReadFile(file, kMaxLineSize).value_or("");
  return std::string(absl::StripAsciiWhitespace(text.substr(text.find(':') + 1)));
}

void AddPorts(std::vector<HostEvent>& events) {
  for (const std::filesystem::path& adapter : Entries(kAdapters)) {
    for (const std::filesystem::path& port : Entries(adapter / "ports")) {
      const std::string state = StateIn(port / "state");
      if (state.empty() || absl::StartsWith(state, "ACTIVE")) continue;
      events.push_back(
          {"port_down", absl::StrCat("InfiniBand port ", adapter.filename().string(), ":", port.filename().string(),
                                     " is ", state, " (", StateIn(port / "phys_state"), ")")});
    }
  }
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
      const char* kind = ContainsAny(parts.second, {"NVRM: Xid", "SXid", "fallen off the bus"}) ? "xid"
                         : absl::StrContains(parts.second, "ut of memory: Kill")                ? "oom"
                                                                                                : nullptr;
      const std::vector<absl::string_view> fields = absl::StrSplit(parts.first, ',');
      uint64_t microseconds = 0;
      if (kind == nullptr || fields.size() < 3 || !absl::SimpleAtoi(fields[2], &microseconds)) continue;
      if (lines_.size() == kMaxLines) lines_.pop_front();
      lines_.emplace_back(microseconds * 1000, HostEvent{kind, std::string(parts.second.substr(0, kMaxLineSize))});
    }
  }
}

std::vector<HostEvent> HostEvents::Read(Nanos since, bool with_ports) {
  ReadLog();
  std::vector<HostEvent> events;
  for (const auto& [time, event] : lines_) {
    if (time >= since) events.push_back(event);
  }
  if (with_ports) AddPorts(events);
  for (HostEvent& event : events) event.host = HostName();
  return events;
}

}  // namespace torchbpf
