#include "runtimes/cuda/gpus.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxInformationSize = 1 << 16;
constexpr size_t kMaxGpus = 1024;

struct KnownGpus {
  std::map<int64_t, std::string> by_bus_id;
};

std::string DescribeSlot(int64_t bus_id) {
  std::string text =
      absl::StrFormat("%04x:%02x:%02x.%x", bus_id >> 20, bus_id >> 12 & 0xff, bus_id >> 4 & 0xff, bus_id & 0xf);
  const std::string information =
      ReadFile("/proc/driver/nvidia/gpus/" + text + "/information", kMaxInformationSize).value_or("");
  for (absl::string_view line : absl::StrSplit(information, '\n')) {
    if (absl::ConsumePrefix(&line, "Model:") || absl::ConsumePrefix(&line, "GPU UUID:")) {
      absl::StrAppend(&text, ", ", absl::StripAsciiWhitespace(line));
    }
  }
  return text;
}

}  // namespace

std::string DescribeGpu(Scene& scene, const ProcessView& process, std::optional<int> device, int64_t bus_id) {
  if (!device) {
    std::set<absl::string_view> files;
    for (const Mapping& mapping : process.space->mappings()) {
      if (absl::StartsWith(mapping.path, "/dev/nvidia") && absl::ascii_isdigit(mapping.path.back())) {
        files.insert(mapping.path);
      }
    }
    return absl::StrJoin(files, ", ");
  }
  if (bus_id <= 0) return absl::StrCat("GPU ", *device);
  std::map<int64_t, std::string>& known = scene.states.Get<KnownGpus>().by_bus_id;
  if (known.size() > kMaxGpus) known.clear();
  const auto [slot, is_new] = known.try_emplace(bus_id);
  if (is_new) slot->second = DescribeSlot(bus_id);
  return absl::StrCat("GPU ", *device, ", ", slot->second);
}

}  // namespace torchbpf
