// Takes the secrets out of what an inspection quotes from the job.
#pragma once

#include <string>

#include "absl/container/flat_hash_map.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

class InspectionMasker {
 public:
  // All but its stacks and values, which are masked as they are built.
  void Mask(Inspection& inspection);

 private:
  template <typename String>
  void Mask(String& text);
  template <typename String>
  void MaskKey(String& key);

  // Most texts come again in each thread and each inspection.
  absl::flat_hash_map<std::string, SharedString> masked_;
};

}  // namespace torchbpf
