#include "runtimes/cuda/gpus.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/text.h"
#include "target/other_processes.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxInformationSize = 1 << 16;
constexpr size_t kMaxGpus = 1024;

struct KnownContext {
  bool exists = false;
};

struct KnownGpus {
  std::map<int64_t, std::string> by_bus_id;
};

std::string DescribeSlot(Target& target, int64_t bus_id) {
  std::string text = BusIdText(bus_id);
  const std::string information =
      target.ReadKernelFile("/proc/driver/nvidia/gpus/" + text + "/information", kMaxInformationSize);
  for (absl::string_view line : absl::StrSplit(information, '\n')) {
    if (absl::ConsumePrefix(&line, "Model:") || absl::ConsumePrefix(&line, "GPU UUID:")) {
      absl::StrAppend(&text, ", ", absl::StripAsciiWhitespace(line));
    }
  }
  return text;
}

bool IsGpu(const Mapping& mapping) {
  return StartsWithAny(mapping.path, {"/dev/nvidia", "/dev/dri/renderD"}) && absl::ascii_isdigit(mapping.path.back());
}

}  // namespace

std::string BusIdText(int64_t bus_id) {
  if (bus_id <= 0) return "";
  return absl::StrFormat("%04x:%02x:%02x.%x", bus_id >> 20, bus_id >> 12 & 0xff, bus_id >> 4 & 0xff, bus_id & 0xf);
}

// The mappings are read again only when code is loaded, which the driver was before it made the context.
bool MapsAGpu(const ProcessView& process) {
  bool& known = process.State<KnownContext>().exists;
  known = known || std::ranges::any_of(MappingsOf(*process.target, process.live_tid()), IsGpu);
  return known;
}

std::string DescribeGpu(const JobView& job, const ProcessView& process, const GpuIds& ids) {
  if (!ids.visible) {
    std::set<absl::string_view> files;
    for (const Mapping& mapping : process.space->mappings()) {
      if (IsGpu(mapping)) files.insert(mapping.path);
    }
    return absl::StrJoin(files, ", ");
  }
  std::string name = ids.index ? absl::StrCat("GPU ", *ids.index) : absl::StrCat("its own cuda:", *ids.visible);
  const int64_t bus_id = ids.bus_id;
  if (bus_id <= 0) return name;
  std::map<int64_t, std::string>& known = job.states.Get<KnownGpus>().by_bus_id;
  if (known.size() > kMaxGpus) known.clear();
  const auto [slot, is_new] = known.try_emplace(bus_id);
  if (is_new) slot->second = DescribeSlot(job.target, bus_id);
  return absl::StrCat(name, ", ", slot->second);
}

}  // namespace torchbpf
