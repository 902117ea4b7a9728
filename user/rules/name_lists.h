// The lists of a rule file's [names] table. docs/rules.md explains each.
#pragma once

#include <array>

namespace torchbpf {

enum class NameList {
  kLaunchers,
  kIdentifyingModules,
  kBinaries,
  kBinaryPaths,
  kSourcePaths,
  kPaths,
  kCounters,
  kNotCounters,
  kRankNames,
  kWorkNames,
  kCollectiveCalls,
  kRoutineExceptions,
  kOtherAccelerators,
  kGpuWork,
  kGpuStarts,
  kGpuWaits,
  kGpuLoads,
  kNcclConnects,
  kNcclCloses,
  kNcclWaits,
  kNcclLaunches,
  kNcclAsks,
  kGroupConnects,
  kGroupLaunches,
  kGroupCloses,
  kLogs,
  kCompilers,
};

inline constexpr std::array kNameLists = {"launchers",          "identifying_modules",
                                          "binaries",           "binary_paths",
                                          "source_paths",       "paths",
                                          "counters",           "not_counters",
                                          "rank_names",         "work_names",
                                          "collective_calls",   "routine_exceptions",
                                          "other_accelerators", "gpu_work",
                                          "gpu_starts",         "gpu_waits",
                                          "gpu_loads",          "nccl_connects",
                                          "nccl_closes",        "nccl_waits",
                                          "nccl_launches",      "nccl_asks",
                                          "group_connects",     "group_launches",
                                          "group_closes",       "logs",
                                          "compilers"};

}  // namespace torchbpf
