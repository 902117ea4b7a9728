// With CUPTI's real callback and record types.
#include "cupti/bookkeeper.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

namespace torchbpf {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

static_assert(offsetof(CUpti_ActivityKernel9, correlationId) == offsetof(CUpti_ActivityKernel4, correlationId));
static_assert(offsetof(CUpti_ActivityKernel9, end) == offsetof(CUpti_ActivityKernel4, end));
static_assert(offsetof(cuLaunchCooperativeKernel_params, hStream) == offsetof(cuLaunchKernel_params, hStream));

class Ledger : public testing::Test {
 protected:
  void Call(CUpti_CallbackId id, const void* parameters, const char* name = nullptr, CUresult result = CUDA_SUCCESS) {
    CUpti_CallbackData data{.callbackSite = CUPTI_API_ENTER,
                            .functionParams = parameters,
                            .symbolName = name,
                            .correlationId = ++correlation_};
    keeper_.OnCallback(id, data);
    data.callbackSite = CUPTI_API_EXIT;
    data.functionReturnValue = &result;
    keeper_.OnCallback(id, data);
  }

  CUstream Stream(int number) { return reinterpret_cast<CUstream>(&streams_.at(number)); }

  uint32_t Launch(const char* name, int stream = 0, CUresult result = CUDA_SUCCESS) {
    const cuLaunchKernel_params parameters{.hStream = Stream(stream)};
    Call(CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, &parameters, name, result);
    return correlation_;
  }

  void End(uint32_t correlation, uint64_t time = 1, CUpti_ActivityKind kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
    const CUpti_ActivityKernel9 record{.kind = kind, .end = time, .correlationId = correlation};
    keeper_.OnRecord(*reinterpret_cast<const CUpti_Activity*>(&record));
  }

  std::vector<std::string> Unfinished() const {
    std::map<uint64_t, std::string> ordered;
    for (const KernelLedger::Launch& launch : ledger_->unfinished) {
      if (launch.number != 0) {
        ordered[launch.number].assign(launch.name.data(), strnlen(launch.name.data(), launch.name.size()));
      }
    }
    std::vector<std::string> names;
    names.reserve(ordered.size());
    for (const auto& [number, name] : ordered) names.push_back(name);
    return names;
  }

  std::unique_ptr<KernelLedger> ledger_ = std::make_unique<KernelLedger>();
  Bookkeeper keeper_{*ledger_};
  std::array<char, 2> streams_{};
  uint32_t correlation_ = 0;
};

TEST_F(Ledger, AnEndStrikesOutItsKernelAndThoseBeforeItOnItsStream) {
  Launch("lost_record");
  Launch("other_stream", 1);
  const uint32_t ended = Launch("ended");
  Launch("endless");
  End(ended);
  EXPECT_THAT(Unfinished(), ElementsAre("other_stream", "endless"));
}

TEST_F(Ledger, OnlyAKernelsRecordWithAnEndTimeCounts) {
  const uint32_t running = Launch("running");
  End(running, CUPTI_TIMESTAMP_UNKNOWN);
  End(running, 1, CUPTI_ACTIVITY_KIND_MEMCPY);
  End(running + 1);
  EXPECT_THAT(Unfinished(), ElementsAre("running"));
}

TEST_F(Ledger, FailedAndCapturedLaunchesNeverRun) {
  Launch("first");
  Launch("failed", 0, CUDA_ERROR_INVALID_VALUE);
  Call(CUPTI_DRIVER_TRACE_CBID_cuStreamBeginCapture_v2, nullptr);
  Launch("captured");
  Call(CUPTI_DRIVER_TRACE_CBID_cuStreamEndCapture, nullptr);
  Launch("last");
  EXPECT_THAT(Unfinished(), ElementsAre("first", "last"));
}

TEST_F(Ledger, TheEndOfAnInnerCaptureLeavesTheOuterOneGoing) {
  Call(CUPTI_DRIVER_TRACE_CBID_cuStreamBeginCapture_v2, nullptr);
  Call(kBeginInnerCaptureCallbacks[0], nullptr);
  Call(CUPTI_DRIVER_TRACE_CBID_cuStreamEndCapture, nullptr);
  Launch("captured");
  EXPECT_THAT(Unfinished(), IsEmpty());
}

TEST_F(Ledger, AGraphIsUnfinishedUntilItsRecordComes) {
  const cuGraphLaunch_params parameters{.hStream = Stream(1)};
  Call(CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch, &parameters);
  EXPECT_THAT(Unfinished(), ElementsAre(KernelLedger::kGraph));
  const CUpti_ActivityGraphTrace record{
      .kind = CUPTI_ACTIVITY_KIND_GRAPH_TRACE, .correlationId = correlation_, .end = 1};
  keeper_.OnRecord(*reinterpret_cast<const CUpti_Activity*>(&record));
  EXPECT_THAT(Unfinished(), IsEmpty());
}

TEST_F(Ledger, AnExtendedLaunchHasItsStreamInItsConfiguration) {
  const CUlaunchConfig config{.hStream = Stream(1)};
  const cuLaunchKernelEx_params parameters{.config = &config};
  Call(CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx, &parameters, "nccl");
  End(Launch("after", 1));
  EXPECT_THAT(Unfinished(), IsEmpty());
}

TEST_F(Ledger, WhenFullItKeepsTheOldest) {
  const std::string name(1000, 'k');
  const uint32_t first = Launch("endless", 1);
  for (size_t i = 0; i < ledger_->unfinished.size() + 4; ++i) Launch(name.c_str());
  EXPECT_EQ(ledger_->dropped, 5);
  EXPECT_EQ(Unfinished().front(), "endless");
  EXPECT_EQ(Unfinished().back(), name.substr(0, KernelLedger::Launch().name.size()));
  End(first);
  Launch("next");
  EXPECT_EQ(Unfinished().back(), "next");
}

}  // namespace
}  // namespace torchbpf
