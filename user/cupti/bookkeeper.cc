#include "cupti/bookkeeper.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <span>

namespace torchbpf {
namespace {

using Launch = KernelLedger::Launch;

bool IsAmong(CUpti_CallbackId id, const auto& callbacks) { return std::ranges::count(callbacks, id) > 0; }

uint64_t StreamOf(CUpti_CallbackId id, const void* parameters) {
  if (IsAmong(id, kGraphLaunchCallbacks)) {
    return reinterpret_cast<uint64_t>(static_cast<const cuGraphLaunch_params*>(parameters)->hStream);
  }
  const bool extended =
      id == CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx || id == CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx_ptsz;
  // The other four have their stream in the same place.
  if (!extended) return reinterpret_cast<uint64_t>(static_cast<const cuLaunchKernel_params*>(parameters)->hStream);
  const CUlaunchConfig* config = static_cast<const cuLaunchKernelEx_params*>(parameters)->config;
  return config != nullptr ? reinterpret_cast<uint64_t>(config->hStream) : 0;
}

}  // namespace

void Bookkeeper::Enter(CUpti_CallbackId id, const CUpti_CallbackData& data) {
  auto* slot = std::ranges::find(ledger_.unfinished, 0U, &Launch::number);
  if (slot == ledger_.unfinished.end()) {  // The oldest are the ones that matter.
    ++ledger_.dropped;
    return;
  }
  used_ = std::max<size_t>(used_, slot - ledger_.unfinished.begin() + 1);
  *slot = {.context = data.contextUid,
           .stream = StreamOf(id, data.functionParams),
           .launched_ns = std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(),
           .correlation = data.correlationId};
  const char* name = IsAmong(id, kGraphLaunchCallbacks) ? KernelLedger::kGraph
                     : data.symbolName != nullptr       ? data.symbolName
                                                        : "?";
  std::memcpy(slot->name.data(), name, strnlen(name, slot->name.size()));
  std::atomic_ref(slot->number).store(++ledger_.launched, std::memory_order_release);
}

// A stream runs in order, which makes up for records that were lost.
void Bookkeeper::StrikeOut(uint32_t correlation, bool with_earlier) {
  const std::span slots(ledger_.unfinished.data(), used_);
  const auto found = std::ranges::find_if(
      slots, [&](const Launch& slot) { return slot.number != 0 && slot.correlation == correlation; });
  if (found == slots.end()) return;
  for (Launch& slot : slots) {
    if (with_earlier && slot.number < found->number && slot.stream == found->stream && slot.context == found->context) {
      slot.number = 0;
    }
  }
  found->number = 0;
  while (used_ > 0 && slots[used_ - 1].number == 0) --used_;
}

void Bookkeeper::OnCallback(CUpti_CallbackId id, const CUpti_CallbackData& data) {
  const bool entering = data.callbackSite == CUPTI_API_ENTER;
  const bool failed = !entering && data.functionReturnValue != nullptr &&
                      *static_cast<const CUresult*>(data.functionReturnValue) != CUDA_SUCCESS;
  const std::lock_guard lock(mutex_);
  // What is launched into a graph does not run, and has no record.
  if (IsAmong(id, kBeginCaptureCallbacks) || IsAmong(id, kBeginInnerCaptureCallbacks)) {
    captures_ += static_cast<int>(!entering && !failed);
  } else if (IsAmong(id, kEndCaptureCallbacks)) {
    captures_ -= static_cast<int>(!entering && captures_ > 0);
  } else if (IsAmong(id, kLaunchCallbacks) || IsAmong(id, kGraphLaunchCallbacks)) {
    if (entering && captures_ == 0) Enter(id, data);
    if (failed) StrikeOut(data.correlationId, /*with_earlier=*/false);
  }
}

void Bookkeeper::OnRecord(const CUpti_Activity& record) {
  // Every later version of a record begins as the first one does.
  const auto read = [&](auto fields) {
    std::memcpy(&fields, &record, sizeof fields);
    if (fields.end == CUPTI_TIMESTAMP_UNKNOWN) return;  // Someone has forced a flush.
    const std::lock_guard lock(mutex_);
    StrikeOut(fields.correlationId, /*with_earlier=*/true);
  };
  if (record.kind == CUPTI_ACTIVITY_KIND_GRAPH_TRACE) read(CUpti_ActivityGraphTrace{});
  if (record.kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL || record.kind == CUPTI_ACTIVITY_KIND_KERNEL) {
    read(CUpti_ActivityKernel4{});
  }
}

}  // namespace torchbpf
