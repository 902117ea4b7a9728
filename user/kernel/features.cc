#include "kernel/features.h"

#include <bpf/libbpf.h>

#include <algorithm>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "torchbpf/arch.h"

namespace torchbpf {
namespace {

constexpr std::array kFeatureNames = {"lifecycle", "syscalls",    "wakeups",      "uprobes",       "sampler",
                                      "files",     "breakpoints", "task_pt_regs", "attach_cookie", "task_storage"};

}  // namespace

absl::StatusOr<FeatureSet> FeatureSet::Allowed() {
  FeatureSet features;
  features.Set(Feature::kBreakpoints, BREAKPOINTS_FOLLOW_SYSCALLS != 0);
  const char* list = std::getenv("TORCHBPF_WITHOUT");
  for (const absl::string_view name : absl::StrSplit(list != nullptr ? list : "", ',', absl::SkipEmpty())) {
    const auto* known = std::find(kFeatureNames.begin(), kFeatureNames.end(), name);
    if (known == kFeatureNames.end()) {
      return absl::InvalidArgumentError(absl::StrCat("TORCHBPF_WITHOUT names '", name, "'. Give it some of ",
                                                     absl::StrJoin(kFeatureNames, ","), ", or unset it."));
    }
    features.Set(static_cast<Feature>(known - kFeatureNames.begin()), false);
  }
  return features;
}

const char* NameOfFeature(Feature feature) { return kFeatureNames.at(static_cast<size_t>(feature)); }

bool KernelHas(Feature helper) {
  const bpf_func_id id = helper == Feature::kTaskPtRegs     ? BPF_FUNC_task_pt_regs
                         : helper == Feature::kAttachCookie ? BPF_FUNC_get_attach_cookie
                                                            : BPF_FUNC_task_storage_get;
  return libbpf_probe_bpf_helper(BPF_PROG_TYPE_KPROBE, id, nullptr) > 0;
}

}  // namespace torchbpf
