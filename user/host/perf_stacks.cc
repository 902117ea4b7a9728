#include "host/perf_stacks.h"

#include <linux/perf_event.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <algorithm>
#include <atomic>
#include <list>

#include "base/files.h"
#include "base/time.h"
#include "host/task_text.h"
#include "kernel/features.h"

namespace torchbpf {
namespace {

constexpr Nanos kPerfPeriod = 200'000;
constexpr uint32_t kStackBytesCopied = 31 << 10;
constexpr size_t kRingSize = 32 << 10;
// Each takes locked memory, of which a user has half a megabyte.
constexpr size_t kEventsAtOnce = 12;

// For each of perf's register numbers, ours. Those that are negative are not asked for.
#ifdef __aarch64__
constexpr auto kPerfRegisters = [] {
  std::array<int, 33> numbers{};
  for (int i = 0; i < 31; ++i) numbers.at(i) = i;
  numbers[31] = REG_SP;
  numbers[32] = REG_IP;
  return numbers;
}();
#else
constexpr auto kPerfRegisters =
    std::to_array<int>({REG_AX, REG_BX, REG_CX, REG_DX, REG_SI, REG_DI, REG_BP, REG_SP, REG_IP, -1,     -1,    -1, -1,
                        -1,     -1,     -1,     REG_8,  REG_9,  REG_10, REG_11, REG_12, REG_13, REG_14, REG_15});
#endif

// A timer on the thread's own CPU time.
UniqueFd OpenTimer(int tid) {
  const absl::StatusOr<FeatureSet> allowed = FeatureSet::Allowed();
  if (!allowed.ok() || !allowed->Has(Feature::kSampler)) return {};
  perf_event_attr attributes{};
  attributes.size = sizeof attributes;
  attributes.type = PERF_TYPE_SOFTWARE;
  attributes.config = PERF_COUNT_SW_TASK_CLOCK;
  attributes.sample_period = kPerfPeriod;
  attributes.sample_type = PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
  for (size_t i = 0; i < kPerfRegisters.size(); ++i) {
    if (kPerfRegisters.at(i) >= 0) attributes.sample_regs_user |= uint64_t{1} << i;
  }
  attributes.sample_stack_user = kStackBytesCopied;
  attributes.disabled = attributes.exclude_kernel = attributes.exclude_hv = 1;
  attributes.wakeup_events = 1;
  return UniqueFd(static_cast<int>(syscall(SYS_perf_event_open, &attributes, tid, -1, -1, PERF_FLAG_FD_CLOEXEC)));
}

// It takes one sample, and then turns itself off.
class OneSample {
 public:
  explicit OneSample(int tid) : tid_(tid), event_(OpenTimer(tid)) {
    if (event_) ring_ = mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_SHARED, event_.get(), 0);
    if (ring_ != MAP_FAILED) ioctl(event_.get(), PERF_EVENT_IOC_REFRESH, 1);
  }
  ~OneSample() {
    if (ring_ != MAP_FAILED) munmap(ring_, size_);
  }
  OneSample(const OneSample&) = delete;
  OneSample& operator=(const OneSample&) = delete;

  void AddTo(std::map<int, StackCopy>& copies, Nanos deadline) const {
    if (ring_ == MAP_FAILED) return;
    pollfd ready{event_.get(), POLLIN, 0};
    while (MonotonicNow() < deadline && poll(&ready, 1, 2) == 0 && ReadTaskFile(tid_, tid_, "syscall") == "running\n") {
    }
    auto* page = static_cast<perf_event_mmap_page*>(ring_);
    const uint64_t written = std::atomic_ref(page->data_head).load(std::memory_order_acquire);
    const char* record = static_cast<const char*>(ring_) + page->data_offset;
    const auto* header = reinterpret_cast<const perf_event_header*>(record);
    const auto* word = reinterpret_cast<const uint64_t*>(header + 1);
    if (written == 0 || header->type != PERF_RECORD_SAMPLE || *word++ != PERF_SAMPLE_REGS_ABI_64) return;
    StackCopy& copy = copies[tid_];
    for (const int number : kPerfRegisters) {
      if (number >= 0) copy.registers.value[number] = *word++;
    }
    // The room for the stack, the stack, and how much of that room it fills.
    const uint64_t room = std::min<uint64_t>(*word++, kStackBytesCopied);
    copy.address = copy.registers.value[REG_SP];
    copy.bytes.assign(reinterpret_cast<const char*>(word), std::min(room, word[room / sizeof *word]));
  }

 private:
  int tid_;
  UniqueFd event_;
  size_t size_ = getpagesize() + std::max<size_t>(kRingSize, getpagesize());
  void* ring_ = MAP_FAILED;
};

}  // namespace

bool MayUsePerfEvents() { return static_cast<bool>(OpenTimer(0)); }

std::map<int, StackCopy> CopyStacksByPerf(const std::vector<int>& tids, Nanos patience) {
  std::map<int, StackCopy> copies;
  for (size_t first = 0; first < tids.size(); first += kEventsAtOnce) {
    std::list<OneSample> samples;
    for (size_t i = first; i < std::min(first + kEventsAtOnce, tids.size()); ++i) samples.emplace_back(tids[i]);
    const Nanos deadline = MonotonicNow() + patience;
    for (const OneSample& sample : samples) sample.AddTo(copies, deadline);
  }
  return copies;
}

}  // namespace torchbpf
