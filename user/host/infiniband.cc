#include "host/infiniband.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/text.h"
#include "base/time.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxPorts = 256;
constexpr size_t kMaxPortFileSize = 300;

// None of these grows on a link that works. The last two are EFA's.
constexpr std::array kErrorCounters = {
    "counters/link_downed",       "counters/link_error_recovery",       "counters/port_rcv_errors",
    "counters/symbol_error",      "hw_counters/local_ack_timeout_err",  "hw_counters/req_cqe_error",
    "hw_counters/resp_cqe_error", "hw_counters/retrans_timeout_events", "hw_counters/unresponsive_remote_events"};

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

// The files read like "1: DOWN", "2: Polling" and "17".
std::string ValueIn(const std::filesystem::path& file) {
  const std::string text = ReadFile(file, kMaxPortFileSize).value_or("");
  return std::string(absl::StripAsciiWhitespace(text.substr(text.find(':') + 1)));
}

}  // namespace

std::vector<HostEvent> InfinibandPorts::Read(Nanos since) {
  const Nanos now = MonotonicNow();
  if (first_read_ < since) {
    first_counts_.clear();
    first_read_ = now;
  }
  std::vector<HostEvent> events;
  for (const std::filesystem::path& adapter : Entries("/sys/class/infiniband")) {
    for (const std::filesystem::path& port : Entries(adapter / "ports")) {
      const std::string name =
          absl::StrCat("InfiniBand port ", adapter.filename().string(), ":", port.filename().string());
      std::vector<std::string> grown;
      for (const char* counter : kErrorCounters) {
        uint64_t count = 0;
        if (!absl::SimpleAtoi(ValueIn(port / counter), &count)) continue;
        const uint64_t first = first_counts_.try_emplace(port / counter, count).first->second;
        if (count > first) grown.push_back(absl::StrCat(Basename(counter), " +", count - first));
      }
      if (!grown.empty()) {
        events.push_back(
            {"port_errors", absl::StrCat(name, " has had errors in the last ", FormatDuration(now - first_read_), ": ",
                                         absl::StrJoin(grown, ", "))});
      }
      if (const std::string state = ValueIn(port / "state"); !state.empty() && !absl::StartsWith(state, "ACTIVE")) {
        events.push_back({"port_down", absl::StrCat(name, " is ", state, " (", ValueIn(port / "phys_state"), ")")});
      }
    }
  }
  return events;
}

}  // namespace torchbpf
