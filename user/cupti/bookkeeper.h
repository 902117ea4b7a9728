// Keeps the ledger: a launch callback enters a kernel, and its activity record strikes it out.
#pragma once

#include <cupti.h>

#include <array>
#include <mutex>

#include "torchbpf/kernel_ledger.h"

namespace torchbpf {

inline constexpr std::array kLaunchCallbacks = {CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel,
                                                CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel_ptsz,
                                                CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx,
                                                CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx_ptsz,
                                                CUPTI_DRIVER_TRACE_CBID_cuLaunchCooperativeKernel,
                                                CUPTI_DRIVER_TRACE_CBID_cuLaunchCooperativeKernel_ptsz};
inline constexpr std::array kGraphLaunchCallbacks = {CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch,
                                                     CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch_ptsz};
inline constexpr std::array kBeginCaptureCallbacks = {CUPTI_DRIVER_TRACE_CBID_cuStreamBeginCapture_v2,
                                                      CUPTI_DRIVER_TRACE_CBID_cuStreamBeginCapture_v2_ptsz};
// cuStreamBeginCaptureToGraph, by number, as headers before 12.3 lack it. So may the job's CUPTI.
inline constexpr std::array<CUpti_CallbackId, 2> kBeginInnerCaptureCallbacks = {720, 721};
inline constexpr std::array kEndCaptureCallbacks = {CUPTI_DRIVER_TRACE_CBID_cuStreamEndCapture,
                                                    CUPTI_DRIVER_TRACE_CBID_cuStreamEndCapture_ptsz};

// It allocates nothing, and may be called from any thread.
class Bookkeeper {
 public:
  explicit Bookkeeper(KernelLedger& ledger) : ledger_(ledger) {}

  void OnCallback(CUpti_CallbackId id, const CUpti_CallbackData& data);
  void OnRecord(const CUpti_Activity& record);

 private:
  void Enter(CUpti_CallbackId id, const CUpti_CallbackData& data);
  void StrikeOut(uint32_t correlation, bool with_earlier);

  std::mutex mutex_;
  KernelLedger& ledger_;
  size_t used_ = 0;  // All slots from here on are free.
  int captures_ = 0;
};

}  // namespace torchbpf
