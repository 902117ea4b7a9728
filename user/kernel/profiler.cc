#include "kernel/profiler.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <utility>

#include "absl/strings/str_cat.h"
#include "tracer.skel.h"

namespace torchbpf {
namespace {

absl::Status Refusal(absl::string_view what) {
  return absl::UnavailableError(absl::StrCat("cannot attach to ", what, ": ", ErrnoStatus(errno).message(),
                                             ". Run 'torchbpf doctor' to see what works here."));
}

}  // namespace

absl::Status BpfProfiler::Start(bool with_timer, bool with_wakers) {
  const auto on_event = [](void* context, void* data, size_t size) {
    auto& self = *static_cast<BpfProfiler*>(context);
    const Handlers& handlers = self.handlers_;
    self.bytes_drained_ += static_cast<int64_t>(size);
    const auto* sample = static_cast<const profile_sample*>(data);
    if (size == sizeof(off_cpu_record)) {
      handlers.on_wait(*static_cast<const off_cpu_record*>(data));
    } else if (size == sizeof(nccl_call_time)) {
      handlers.on_nccl_call(*static_cast<const nccl_call_time*>(data));
    } else if (size >= sizeof *sample && sample->stack_size <= size - sizeof *sample) {
      handlers.on_sample(*sample, {reinterpret_cast<const char*>(sample + 1), sample->stack_size});
    }
    return 0;
  };
  const tracer_bpf& skeleton = tracer_.skeleton();
  skeleton.bss->follows_wakers = with_wakers;
  buffer_.reset(ring_buffer__new(bpf_map__fd(skeleton.maps.profile_events), on_event, this, nullptr));
  if (buffer_) switches_.reset(bpf_program__attach(skeleton.progs.on_switch));
  if (switches_ && with_wakers) wakeups_.reset(bpf_program__attach(skeleton.progs.on_profiled_waking));
  if (!switches_ || (with_wakers && !wakeups_)) return Refusal("the scheduler");
  for (int cpu = 0; with_timer && cpu < libbpf_num_possible_cpus(); ++cpu) {
    perf_event_attr attributes{};
    attributes.size = sizeof attributes;
    attributes.type = PERF_TYPE_SOFTWARE;
    attributes.config = PERF_COUNT_SW_CPU_CLOCK;
    attributes.sample_period = kTimerPeriod;
    UniqueFd timer(static_cast<int>(syscall(SYS_perf_event_open, &attributes, -1, cpu, -1, PERF_FLAG_FD_CLOEXEC)));
    if (!timer && errno == ENODEV) continue;  // It is offline.
    if (!timer || ioctl(timer.get(), PERF_EVENT_IOC_SET_BPF, bpf_program__fd(skeleton.progs.on_timer)) != 0) {
      return Refusal("a timer");
    }
    timers_.push_back(std::move(timer));
  }
  return absl::OkStatus();
}

void BpfProfiler::SetPythonWalk(int tid, const python_walk& walk) {
  bpf_map_update_elem(bpf_map__fd(tracer_.skeleton().maps.python_walks), &tid, &walk, BPF_ANY);
}

void BpfProfiler::ForgetPythonWalk(int tid) {
  bpf_map_delete_elem(bpf_map__fd(tracer_.skeleton().maps.python_walks), &tid);
}

int64_t BpfProfiler::Drain() {
  if (buffer_) ring_buffer__consume(buffer_.get());
  return std::exchange(bytes_drained_, 0);
}

std::vector<off_cpu_record> BpfProfiler::Stop() {
  switches_.reset();
  wakeups_.reset();
  timers_.clear();
  Drain();
  std::vector<off_cpu_record> threads;
  const int map = bpf_map__fd(tracer_.skeleton().maps.off_cpu);
  uint32_t key = 0;
  for (const uint32_t* previous = nullptr; bpf_map_get_next_key(map, previous, &key) == 0; previous = &key) {
    if (off_cpu_state state{}; bpf_map_lookup_elem(map, &key, &state) == 0) threads.push_back(state.wait);
  }
  return threads;
}

}  // namespace torchbpf
