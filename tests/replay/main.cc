// usage: replay FILE            Prints the report of a recording.
//        replay --record PID    Writes a recording of a live job to standard output. Needs root.
#include <iostream>

#include "absl/strings/numbers.h"
#include "base/time.h"
#include "capture/inspection_budget.h"
#include "host/host_target.h"
#include "recording.h"

namespace torchbpf::replay {
namespace {

absl::StatusOr<std::string> Record(int pid) {
  const absl::StatusOr<std::unique_ptr<Tracer>> tracer = Tracer::Load();
  if (!tracer.ok()) return tracer.status();
  (*tracer)->LimitFiles(InspectionLimits().descriptors);
  const Probes probes(**tracer, {}, /*budget_share=*/1);
  BpfTarget host(**tracer, probes);
  host.Watch(pid);
  Recording recording;
  const absl::StatusOr<Snapshot> snapshot = TakeInspections(recording, &host, [] { SleepFor(kThreshold * 3 / 2); });
  if (!snapshot.ok()) return snapshot.status();
  return Serialize(recording);
}

absl::StatusOr<std::string> Replay(const std::string& path) {
  absl::StatusOr<Recording> recording = Load(path);
  if (!recording.ok()) return recording.status();
  const absl::StatusOr<Snapshot> snapshot = TakeInspections(*recording, nullptr, [] {});
  if (!snapshot.ok()) return snapshot.status();
  return ReportOf(*snapshot);
}

}  // namespace
}  // namespace torchbpf::replay

int main(int count, char** words) {
  absl::StatusOr<std::string> output = absl::InvalidArgumentError("usage: replay FILE | replay --record PID");
  if (count == 2) output = torchbpf::replay::Replay(words[1]);
  if (int pid = 0; count == 3 && absl::string_view(words[1]) == "--record" && absl::SimpleAtoi(words[2], &pid)) {
    output = torchbpf::replay::Record(pid);
  }
  if (output.ok()) {
    std::cout << *output;
  } else {
    std::cerr << output.status().message() << "\n";
  }
  return output.ok() ? 0 : 2;
}
