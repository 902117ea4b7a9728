#include "host/hardware_breakpoint.h"

#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "base/files.h"

namespace torchbpf {
namespace {

class HardwareBreakpoint : public Breakpoint {
 public:
  explicit HardwareBreakpoint(UniqueFd event) : event_(std::move(event)) {}

  bool WasHit() const override {
    uint64_t hits = 0;
    return read(event_.get(), &hits, sizeof hits) != sizeof hits || hits > 0;
  }

 private:
  UniqueFd event_;
};

}  // namespace

UniqueFd OpenBreakpoint(int tid, Address instruction) {
  perf_event_attr attributes{};
  attributes.size = sizeof attributes;
  attributes.type = PERF_TYPE_BREAKPOINT;
  attributes.bp_type = HW_BREAKPOINT_X;
  attributes.bp_addr = instruction;
  attributes.bp_len = sizeof(long);
  attributes.sample_period = 1;
  attributes.disabled = 1;
  attributes.exclude_kernel = 1;
  return UniqueFd(static_cast<int>(syscall(SYS_perf_event_open, &attributes, tid, -1, -1, PERF_FLAG_FD_CLOEXEC)));
}

std::unique_ptr<Breakpoint> SetHardwareBreakpoint(int tid, Address instruction) {
  UniqueFd event = OpenBreakpoint(tid, instruction);
  if (!event || ioctl(event.get(), PERF_EVENT_IOC_REFRESH, 1) != 0) return nullptr;
  return std::make_unique<HardwareBreakpoint>(std::move(event));
}

}  // namespace torchbpf
