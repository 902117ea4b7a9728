// What a kernel may lack. Each is found out by trying it, and never from a version number.
#pragma once

#include <array>
#include <bitset>

#include "absl/status/statusor.h"

namespace torchbpf {

enum class Feature {
  // Programs without which the rest are still of use.
  kLifecycle,
  kSyscalls,
  kWakeups,
  kUprobes,
  kSampler,
  kFiles,
  kBreakpoints,
  // Helpers for which the programs have a fallback.
  kTaskPtRegs,
  kAttachCookie,
  kTaskStorage,
};
inline constexpr std::array kProgramFeatures = {Feature::kLifecycle,  Feature::kSyscalls, Feature::kWakeups,
                                                Feature::kUprobes,    Feature::kSampler,  Feature::kFiles,
                                                Feature::kBreakpoints};
inline constexpr std::array kHelperFeatures = {Feature::kTaskPtRegs, Feature::kAttachCookie, Feature::kTaskStorage};

class FeatureSet {
 public:
  // All but those that TORCHBPF_WITHOUT names, which is for tests and for a kernel in which one is broken.
  static absl::StatusOr<FeatureSet> Allowed();

  bool Has(Feature feature) const { return !lacking_[static_cast<size_t>(feature)]; }
  void Set(Feature feature, bool present) { lacking_[static_cast<size_t>(feature)] = !present; }

 private:
  std::bitset<kProgramFeatures.size() + kHelperFeatures.size()> lacking_;
};

const char* NameOfFeature(Feature feature);

// For one of kHelperFeatures.
bool KernelHas(Feature helper);

}  // namespace torchbpf
