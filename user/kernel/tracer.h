// The loaded BPF programs and their maps. Nothing is pinned, so the kernel removes it all when we end, however we end.
#pragma once

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "kernel/features.h"
#include "torchbpf/records.h"
#include "torchbpf/snapshot.h"

struct bpf_link;
struct ring_buffer;
struct tracer_bpf;

namespace torchbpf {

struct BpfDeleter {
  void operator()(bpf_link* link) const;
  void operator()(ring_buffer* buffer) const;
  void operator()(tracer_bpf* skeleton) const;
};
using Link = std::unique_ptr<bpf_link, BpfDeleter>;

// Passes libbpf's log, the verifier's included, to standard error.
void ShowBpfLog();

class Tracer {
 public:
  // Errors say what is missing and how to get it.
  static absl::StatusOr<std::unique_ptr<Tracer>> Load(bool with_profiler = false);

  bool Has(Feature feature) const { return features_.Has(feature); }

  // Adds a process and its descendants, from the next ListThreads on.
  void Watch(int pid);

  absl::StatusOr<std::vector<thread_record>> ListThreads();
  absl::StatusOr<std::vector<file_record>> ListFiles();
  // For the children of one parent.
  void LimitFiles(size_t most) { most_files_ = most; }
  // Of the whole host. Its ids are right only after a first ListThreads.
  absl::StatusOr<std::vector<scan_record>> ScanThreads();

  absl::Status FollowLifecycle();
  std::vector<exit_record> TakeExits();
  std::vector<std::pair<probe_header, std::string>> TakeProbeRecords();

  // These may be called from any thread.
  absl::StatusOr<std::vector<Link>> AttachSyscalls() const;
  void MuteSyscalls() const;  // Before their links are dropped.
  // `after` is the instruction that follows the call. Null if the breakpoint cannot be set.
  Link BreakBeforeSyscall(int tid, uint64_t after) const;
  Link BreakAfterSyscall(int tid, uint64_t after) const;
  absl::StatusOr<std::vector<Link>> AttachWakeups() const;
  absl::StatusOr<Link> AttachUprobe(const char* program, int pid, const std::string& path, uint64_t offset,
                                    uint64_t cookie, const probe_key& key) const;

  // Waits up to `patience` for one sample of each thread. A thread that does not run in that time has none.
  absl::flat_hash_map<int, std::unique_ptr<stack_sample>> Sample(const std::vector<int>& tids, Nanos patience);

  // `id` is a probe's number or a counter_id.
  uint64_t Counter(uint32_t id) const;
  // The kernel memory that the maps take.
  uint64_t MapBytes() const;

  tracer_bpf& skeleton() const { return *skeleton_; }

 private:
  Tracer() = default;
  absl::Status LoadPrograms();
  absl::Status Connect();

  FeatureSet features_;
  bool with_profiler_ = false;
  std::unique_ptr<tracer_bpf, BpfDeleter> skeleton_;
  Link thread_iterator_;
  Link file_iterator_;
  Link scan_iterator_;
  size_t most_files_ = 0;
  bool listed_files_ = false;
  std::vector<Link> lifecycle_;
  std::unique_ptr<ring_buffer, BpfDeleter> exit_buffer_;
  std::unique_ptr<ring_buffer, BpfDeleter> probe_buffer_;
  std::unique_ptr<ring_buffer, BpfDeleter> sample_buffer_;
  std::vector<uint32_t> new_roots_;
  std::vector<exit_record> exits_;
  std::vector<std::pair<probe_header, std::string>> probe_records_;
  absl::flat_hash_map<int, std::unique_ptr<stack_sample>> samples_;
};

}  // namespace torchbpf
