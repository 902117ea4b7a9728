// Ranks that were set up differently: with other versions of NCCL or PyTorch, or other values of NCCL's variables.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "analysis/cause.h"
#include "analysis/inspection_index.h"

namespace torchbpf {

class SettingDifferences {
 public:
  explicit SettingDifferences(const InspectionIndex& job) : job_(job) {}

  // Any finding among such ranks mentions it. Where nothing else explains a stall, and the ranks have never shown that
  // they can do this as they are, it is named as the cause. That is still a stall, as a slow start looks the same.
  void AddTo(const Cause& cause, Finding& finding);

 private:
  struct Difference {
    Reason reason;
    std::vector<int> odd_ranks;
  };

  const std::vector<Difference>& Of(const StoreId& store);

  const InspectionIndex& job_;
  std::map<StoreId, std::vector<Difference>> by_job_;
};

}  // namespace torchbpf
