// What two inspections of a job have read from its machine, and nothing else of it.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "runtimes/runtime.h"
#include "target/target.h"

namespace torchbpf::replay {

inline constexpr Nanos kThreshold = kSecond;

struct Recording {
  // By the question, such as "look 1: ReadMappings 412".
  std::map<std::string, std::string> answers;
  // By inspection and thread: the runs of bytes that were read, none of which overlap.
  std::map<std::pair<int, int>, std::map<Address, std::string>> memory;
};

std::string Serialize(const Recording& recording);

// From a file that may be compressed.
absl::StatusOr<Recording> Load(const std::string& path);

// Takes two inspections, calling `pause` between them. With a `source`, whatever the recording lacks is asked of that
// and added. Without one it is unreadable, so a reader that asks new questions still runs on an old recording.
absl::StatusOr<Snapshot> TakeInspections(Recording& recording, Target* source, const std::function<void()>& pause,
                                         std::vector<Runtime> runtimes = AllRuntimes());

// The verdict in words, and then all that was read of the ranks and their GPUs, which the verdict may not mention.
std::string ReportOf(const Snapshot& snapshot);

}  // namespace torchbpf::replay
