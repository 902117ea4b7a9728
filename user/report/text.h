#pragma once

#include <string>

#include "torchbpf/finding.h"

namespace torchbpf {

struct TextOptions {
  bool colour = false;
  bool all_threads = false;
  bool stacks = false;
  bool version = false;  // Ends with VersionLine.
};

std::string RenderText(const Report& report, const TextOptions& options);

// "syscalls 812 hits; ReadyQueue::pop 5120 hits, off: over budget". Empty if none was ever armed.
std::string RenderProbes(const std::vector<ProbeStatus>& probes);

// "torchbpf 0.3.0", and the version that took the snapshot if that is another.
std::string VersionLine(const Report& report);

// One short line on the state of the job.
std::string RenderStatus(const Report& report);

// Such as "job 4120 of ada, Slurm job 77".
std::string JobName(const JobLabels& job);

}  // namespace torchbpf
