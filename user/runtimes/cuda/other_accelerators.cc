#include "runtimes/cuda/other_accelerators.h"

#include "base/paths.h"
#include "base/text.h"
#include "rules/rules.h"
#include "runtimes/readings.h"

namespace torchbpf {
namespace {

struct OtherAccelerator {
  int space_version = -1;
  std::string file;
};

}  // namespace

void NoteOtherAccelerator(const Readings& readings, const ProcessView& process) {
  auto& known = process.State<OtherAccelerator>();
  if (std::exchange(known.space_version, process.space_version) != process.space_version) {
    const auto found = std::ranges::find_if(process.space->mappings(), [&](const Mapping& mapping) {
      // Linux gives these names to the devices of any vendor's accelerator.
      return absl::StartsWith(mapping.path, "/dev/accel") ||
             (mapping.executable &&
              process.classifier->rules().Lists(NameList::kOtherAccelerators, Basename(mapping.path)));
    });
    known.file = found != process.space->mappings().end() ? std::string(Basename(found->path)) : "";
  }
  if (known.file.empty()) return;
  readings.job.AddGap({GapCode::kUnknownAccelerator,
                       absl::StrCat("pid ", process.pid(), " uses an accelerator through ", known.file,
                                    ". Waits for it, and its collectives, are not recognised"),
                       process.pid()});
}

}  // namespace torchbpf
