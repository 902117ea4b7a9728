#include "runtimes/cuda/other_accelerators.h"

#include "base/paths.h"
#include "base/text.h"
#include "runtimes/readings.h"

namespace torchbpf {
namespace {

struct OtherAccelerator {
  int space_version = -1;
  std::string file;
};

bool DrivesAccelerator(const Mapping& mapping) {
  // Linux gives these names to the devices of any vendor's accelerator.
  if (absl::StartsWith(mapping.path, "/dev/accel")) return true;
  return mapping.executable && StartsWithAny(Basename(mapping.path), {"libze_intel_gpu.",  // Intel's GPUs
                                                                      "libSynapse.",       // Gaudi
                                                                      "libtpu.",           // TPU
                                                                      "libnrt.so",         // Trainium and Inferentia
                                                                      "libascendcl.",      // Ascend
                                                                      "libcnrt.",          // Cambricon
                                                                      "libmusa.",          // Moore Threads
                                                                      "libtt_metal."});    // Tenstorrent
}

}  // namespace

void NoteOtherAccelerator(const Readings& readings, const ProcessView& process) {
  auto& known = process.State<OtherAccelerator>();
  if (std::exchange(known.space_version, process.space_version) != process.space_version) {
    const auto found = std::ranges::find_if(process.space->mappings(), DrivesAccelerator);
    known.file = found != process.space->mappings().end() ? std::string(Basename(found->path)) : "";
  }
  if (known.file.empty()) return;
  readings.job.AddGap({GapCode::kUnknownAccelerator,
                       absl::StrCat("pid ", process.pid(), " uses an accelerator through ", known.file,
                                    ". Waits for it, and its collectives, are not recognised"),
                       process.pid()});
}

}  // namespace torchbpf
