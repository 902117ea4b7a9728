#include "kernel/tracer.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "base/files.h"
#include "base/time.h"
#include "host/hardware_breakpoint.h"
#include "kernel/requirements.h"
#include "target/proc_text.h"
#include "tracer.skel.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxListingSize = 128 << 20;
constexpr size_t kSampleBatch = 48;  // What the ring buffer holds, with room to spare.
constexpr Nanos kSamplePeriod = 200'000;

bool show_log = false;

int Log(libbpf_print_level level, const char* format, va_list arguments) {
  return show_log && level != LIBBPF_DEBUG ? std::vfprintf(stderr, format, arguments) : 0;
}

std::vector<bpf_program*> UprobePrograms(const tracer_bpf& skeleton) {
  std::vector<bpf_program*> programs;
  for (bpf_program* program = nullptr; (program = bpf_object__next_program(skeleton.obj, program)) != nullptr;) {
    if (absl::string_view(bpf_program__section_name(program)) == "uprobe") programs.push_back(program);
  }
  return programs;
}

std::vector<bpf_program*> ProgramsOf(const tracer_bpf& skeleton, Feature feature) {
  const auto& programs = skeleton.progs;
  switch (feature) {
    case Feature::kLifecycle:
      return {programs.on_fork, programs.on_exec, programs.on_signal, programs.on_thread_exit};
    case Feature::kSyscalls:
      return {programs.on_syscall_exit, programs.on_syscall_enter};
    case Feature::kWakeups:
      return {programs.on_waking};
    case Feature::kUprobes:
      return UprobePrograms(skeleton);
    case Feature::kSampler:
      return {programs.sample_stack};
    case Feature::kFiles:
      return {programs.list_files};
    case Feature::kBreakpoints:
      return {programs.before_syscall, programs.after_syscall};
    default:
      return {};
  }
}

absl::StatusOr<std::vector<Link>> AttachAll(const std::vector<bpf_program*>& programs) {
  std::vector<Link> links;
  for (const bpf_program* program : programs) {
    if (!links.emplace_back(bpf_program__attach(program))) return ErrnoStatus(errno);
  }
  return links;
}

template <typename Record>
absl::StatusOr<std::vector<Record>> Iterate(const Link& iterator, absl::string_view what) {
  const UniqueFd pass(bpf_iter_create(bpf_link__fd(iterator.get())));
  const absl::StatusOr<std::string> bytes = pass ? ReadAll(pass.get(), kMaxListingSize) : ErrnoStatus(errno);
  if (!bytes.ok()) {
    return absl::InternalError(absl::StrCat("cannot list the job's ", what, " (", bytes.status().message(),
                                            "). Run 'torchbpf doctor' to see what works here."));
  }
  std::vector<Record> records(bytes->size() / sizeof(Record));
  if (!records.empty()) std::memcpy(records.data(), bytes->data(), records.size() * sizeof(Record));
  return records;
}

template <typename Record>
int Append(void* records, void* data, size_t size) {
  if (size == sizeof(Record)) std::memcpy(&static_cast<std::vector<Record>*>(records)->emplace_back(), data, size);
  return 0;
}

int AppendProbeRecord(void* records, void* data, size_t size) {
  if (size < sizeof(probe_header)) return 0;
  const auto* header = static_cast<const probe_header*>(data);
  static_cast<std::vector<std::pair<probe_header, std::string>>*>(records)->emplace_back(
      *header, std::string(reinterpret_cast<const char*>(header + 1), size - sizeof *header));
  return 0;
}

// A timer on the thread's own CPU time, so it costs nothing while the thread sleeps.
UniqueFd StartSampling(int tid, const bpf_program* program) {
  perf_event_attr attributes{};
  attributes.size = sizeof attributes;
  attributes.type = PERF_TYPE_SOFTWARE;
  attributes.config = PERF_COUNT_SW_TASK_CLOCK;
  attributes.sample_period = kSamplePeriod;
  UniqueFd event(static_cast<int>(syscall(SYS_perf_event_open, &attributes, tid, -1, -1, PERF_FLAG_FD_CLOEXEC)));
  if (event && ioctl(event.get(), PERF_EVENT_IOC_SET_BPF, bpf_program__fd(program)) != 0) return {};
  return event;
}

Link BreakAt(int tid, uint64_t instruction, const bpf_program* program) {
  UniqueFd event = OpenBreakpoint(tid, instruction);
  Link link(event ? bpf_program__attach_perf_event(program, event.get()) : nullptr);
  if (link) event.Release();  // The link closes it.
  return link;
}

}  // namespace

void BpfDeleter::operator()(bpf_link* link) const { bpf_link__destroy(link); }
void BpfDeleter::operator()(ring_buffer* buffer) const { ring_buffer__free(buffer); }
void BpfDeleter::operator()(tracer_bpf* skeleton) const { tracer_bpf__destroy(skeleton); }

void ShowBpfLog() { show_log = true; }

absl::StatusOr<std::unique_ptr<Tracer>> Tracer::Load(bool with_profiler) {
  libbpf_set_print(Log);
  if (absl::Status status = CheckPrivileges(); !status.ok()) return status;
  if (absl::Status status = CheckBtf(); !status.ok()) return status;
  RaiseLimits();

  const absl::StatusOr<FeatureSet> allowed = FeatureSet::Allowed();
  if (!allowed.ok()) return allowed.status();
  std::unique_ptr<Tracer> tracer(new Tracer);
  tracer->with_profiler_ = with_profiler;
  FeatureSet& features = tracer->features_ = *allowed;
  for (const Feature helper : kHelperFeatures) features.Set(helper, allowed->Has(helper) && KernelHas(helper));
  absl::Status status = tracer->LoadPrograms();
  if (!status.ok()) {  // Find out which parts this kernel takes.
    for (const Feature part : kProgramFeatures) features.Set(part, false);
    for (const Feature part : kProgramFeatures) {
      features.Set(part, allowed->Has(part));
      if (!tracer->LoadPrograms().ok()) features.Set(part, false);
    }
    status = tracer->LoadPrograms();
  }
  if (status.ok()) status = tracer->Connect();
  if (!status.ok()) return ExplainRefusal(status);
  return tracer;
}

absl::Status Tracer::LoadPrograms() {
  skeleton_.reset(tracer_bpf__open());
  if (!skeleton_) return ErrnoStatus(errno);
  for (const Feature feature : kProgramFeatures) {
    for (bpf_program* program : ProgramsOf(*skeleton_, feature)) bpf_program__set_autoload(program, Has(feature));
  }
  for (bpf_program* program :
       {skeleton_->progs.on_switch, skeleton_->progs.on_profiled_waking, skeleton_->progs.on_timer}) {
    bpf_program__set_autoload(program, with_profiler_);
  }
  const auto& maps = skeleton_->maps;
  for (bpf_map* map : {maps.profile_events, maps.off_cpu, maps.python_walks, maps.places_sent}) {
    bpf_map__set_autocreate(map, with_profiler_);
  }
  skeleton_->rodata->has_profiler = with_profiler_;
  skeleton_->rodata->has_task_pt_regs = Has(Feature::kTaskPtRegs);
  skeleton_->rodata->has_attach_cookie = Has(Feature::kAttachCookie);
  skeleton_->rodata->has_task_storage = Has(Feature::kTaskStorage);
  bpf_map__set_autocreate(maps.cookies, !Has(Feature::kAttachCookie));
  bpf_map__set_autocreate(maps.histories, Has(Feature::kTaskStorage));
  bpf_map__set_autocreate(maps.hashed_histories, !Has(Feature::kTaskStorage));
  const int error = tracer_bpf__load(skeleton_.get());
  return error == 0 ? absl::OkStatus() : ErrnoStatus(-error);
}

absl::Status Tracer::Connect() {
  const auto on_sample = [](void* context, void* data, size_t size) {
    const auto* sample = static_cast<const stack_sample*>(data);
    if (size != sizeof *sample || sample->size > sizeof sample->data) return 0;
    auto& slot = static_cast<Tracer*>(context)->samples_[static_cast<int>(sample->tid)];
    if (!slot) slot = std::make_unique<stack_sample>(*sample);
    return 0;
  };
  thread_iterator_.reset(bpf_program__attach_iter(skeleton_->progs.list_threads, nullptr));
  scan_iterator_.reset(bpf_program__attach_iter(skeleton_->progs.scan_threads, nullptr));
  if (!thread_iterator_ || !scan_iterator_) return ErrnoStatus(errno);
  if (Has(Feature::kFiles)) file_iterator_.reset(bpf_program__attach_iter(skeleton_->progs.list_files, nullptr));
  exit_buffer_.reset(ring_buffer__new(bpf_map__fd(skeleton_->maps.exits), Append<exit_record>, &exits_, nullptr));
  probe_buffer_.reset(
      ring_buffer__new(bpf_map__fd(skeleton_->maps.probe_records), AppendProbeRecord, &probe_records_, nullptr));
  sample_buffer_.reset(ring_buffer__new(bpf_map__fd(skeleton_->maps.samples), on_sample, this, nullptr));
  return exit_buffer_ && probe_buffer_ && sample_buffer_ ? absl::OkStatus() : ErrnoStatus(errno);
}

void Tracer::Watch(int pid) {
  new_roots_.push_back(pid);
  listed_files_ = false;
}

absl::StatusOr<std::vector<thread_record>> Tracer::ListThreads() {
  // A root counts for one pass. From then on it is known by its start time too, so a reused id is not followed.
  const int roots = bpf_map__fd(skeleton_->maps.roots);
  for (const uint32_t pid : new_roots_) bpf_map_update_elem(roots, &pid, &pid, BPF_ANY);
  auto threads = Iterate<thread_record>(thread_iterator_, "threads");
  for (const uint32_t pid : std::exchange(new_roots_, {})) bpf_map_delete_elem(roots, &pid);
  if (threads.ok() && !threads->empty() && !Has(Feature::kTaskPtRegs) && skeleton_->bss->saved_registers_offset == 0) {
    return absl::UnimplementedError(
        "this kernel lacks bpf_task_pt_regs, and saves registers where torchbpf does not look. Use Linux 5.15 or "
        "later.");
  }
  return threads;
}

absl::StatusOr<std::vector<file_record>> Tracer::ListFiles() {
  if (!file_iterator_) {
    return absl::UnavailableError(
        "the kernel refused the BPF file iterator, so waits on pipes, sockets and file locks cannot be followed. Add "
        "--verbose for the kernel's own words.");
  }
  // Processes that are not watched are recognised by the inodes that the pass before has noted.
  const auto list = [this] {
    skeleton_->bss->most_files_of_family = most_files_;
    ++skeleton_->bss->listing_number;
    return Iterate<file_record>(file_iterator_, "files");
  };
  if (!std::exchange(listed_files_, true)) list().IgnoreError();
  return list();
}

absl::StatusOr<std::vector<scan_record>> Tracer::ScanThreads() {
  return Iterate<scan_record>(scan_iterator_, "threads");
}

absl::Status Tracer::FollowLifecycle() {
  if (!Has(Feature::kLifecycle)) return absl::UnavailableError("the kernel refused the programs");
  auto links = AttachAll(ProgramsOf(*skeleton_, Feature::kLifecycle));
  if (!links.ok()) return links.status();
  lifecycle_ = *std::move(links);
  return absl::OkStatus();
}

std::vector<exit_record> Tracer::TakeExits() {
  ring_buffer__consume(exit_buffer_.get());
  return std::exchange(exits_, {});
}

std::vector<std::pair<probe_header, std::string>> Tracer::TakeProbeRecords() {
  ring_buffer__consume(probe_buffer_.get());
  return std::exchange(probe_records_, {});
}

absl::StatusOr<std::vector<Link>> Tracer::AttachSyscalls() const {
  if (!Has(Feature::kSyscalls)) return absl::UnavailableError("the kernel has no syscall tracepoints");
  absl::StatusOr<std::vector<Link>> links = AttachAll(ProgramsOf(*skeleton_, Feature::kSyscalls));
  skeleton_->bss->trace_syscalls = links.ok();
  return links;
}

void Tracer::MuteSyscalls() const { skeleton_->bss->trace_syscalls = false; }

Link Tracer::BreakBeforeSyscall(int tid, uint64_t after) const {
  return Has(Feature::kBreakpoints) ? BreakAt(tid, after - SYSCALL_SIZE, skeleton_->progs.before_syscall) : nullptr;
}

Link Tracer::BreakAfterSyscall(int tid, uint64_t after) const {
  return Has(Feature::kBreakpoints) ? BreakAt(tid, after, skeleton_->progs.after_syscall) : nullptr;
}

absl::StatusOr<std::vector<Link>> Tracer::AttachWakeups() const {
  if (!Has(Feature::kWakeups)) return absl::UnavailableError("the kernel refused the program");
  return AttachAll(ProgramsOf(*skeleton_, Feature::kWakeups));
}

absl::StatusOr<Link> Tracer::AttachUprobe(const char* name, int pid, const std::string& path, uint64_t offset,
                                          uint64_t cookie, const probe_key& key) const {
  if (!Has(Feature::kUprobes)) return absl::UnavailableError("the kernel has no uprobes");
  const bpf_program* program = bpf_object__find_program_by_name(skeleton_->obj, name);
  if (program == nullptr) return absl::InternalError(absl::StrCat("there is no BPF program ", name));
  const bool attachable = Has(Feature::kAttachCookie);
  if (!attachable) bpf_map_update_elem(bpf_map__fd(skeleton_->maps.cookies), &key, &cookie, BPF_ANY);
  const bpf_uprobe_opts options{.sz = sizeof options, .bpf_cookie = attachable ? cookie : 0};
  Link link(bpf_program__attach_uprobe_opts(program, pid, path.c_str(), offset, &options));
  if (!link) return ErrnoStatus(errno);
  return link;
}

absl::flat_hash_map<int, std::unique_ptr<stack_sample>> Tracer::Sample(const std::vector<int>& tids, Nanos patience) {
  if (!Has(Feature::kSampler)) return {};
  ring_buffer__consume(sample_buffer_.get());  // Stragglers of the last call.
  samples_.clear();
  for (size_t first = 0; first < tids.size(); first += kSampleBatch) {
    absl::flat_hash_map<int, UniqueFd> timers;
    for (size_t i = first; i < std::min(first + kSampleBatch, tids.size()); ++i) {
      if (UniqueFd timer = StartSampling(tids[i], skeleton_->progs.sample_stack)) timers[tids[i]] = std::move(timer);
    }
    const Nanos deadline = MonotonicNow() + patience;
    while (!timers.empty() && MonotonicNow() < deadline) {
      ring_buffer__poll(sample_buffer_.get(), 1);
      absl::erase_if(timers, [this](const auto& timer) { return samples_.contains(timer.first); });
    }
  }
  return std::exchange(samples_, {});
}

uint64_t Tracer::MapBytes() const {
  uint64_t bytes = 0;
  for (bpf_map* map = nullptr; (map = bpf_object__next_map(skeleton_->obj, map)) != nullptr;) {
    const std::string info = ReadFile(absl::StrCat("/proc/self/fdinfo/", bpf_map__fd(map)), 4096).value_or("");
    for (const int64_t size : NumbersOnLine(info, "memlock:")) bytes += size;
  }
  return bytes;
}

uint64_t Tracer::Counter(uint32_t id) const {
  std::vector<uint64_t> per_cpu(std::max(libbpf_num_possible_cpus(), 1));
  if (bpf_map_lookup_elem(bpf_map__fd(skeleton_->maps.counters), &id, per_cpu.data()) != 0) return 0;
  return std::accumulate(per_cpu.begin(), per_cpu.end(), uint64_t{0});
}

}  // namespace torchbpf
