#include "runtimes/nccl/settings.h"

#include "runtimes/c10d/launch.h"

namespace torchbpf::nccl {

// Each rank works out from these, by itself, which connections to make and how to cut a message into steps.
std::vector<Setting> SettingsOf(const ProcessView& process) {
  const Environment environment = PresentEnvironment(process, {"NCCL_ALGO",
                                                               "NCCL_PROTO",
                                                               "NCCL_BUFFSIZE",
                                                               "NCCL_LL_BUFFSIZE",
                                                               "NCCL_LL128_BUFFSIZE",
                                                               "NCCL_CHUNK_SIZE",
                                                               "NCCL_P2P_NET_CHUNKSIZE",
                                                               "NCCL_P2P_PCI_CHUNKSIZE",
                                                               "NCCL_P2P_NVL_CHUNKSIZE",
                                                               "NCCL_P2P_LL_THRESHOLD",
                                                               "NCCL_MIN_NCHANNELS",
                                                               "NCCL_MAX_NCHANNELS",
                                                               "NCCL_MIN_P2P_NCHANNELS",
                                                               "NCCL_MAX_P2P_NCHANNELS",
                                                               "NCCL_MIN_CTAS",
                                                               "NCCL_MAX_CTAS",
                                                               "NCCL_RUNTIME_CONNECT",
                                                               "NCCL_CUMEM_ENABLE",
                                                               "NCCL_NET",
                                                               "NCCL_IB_DISABLE",
                                                               "NCCL_IB_QPS_PER_CONNECTION",
                                                               "NCCL_P2P_DISABLE",
                                                               "NCCL_P2P_LEVEL",
                                                               "NCCL_SHM_DISABLE",
                                                               "NCCL_NVLS_ENABLE",
                                                               "NCCL_COLLNET_ENABLE",
                                                               "NCCL_PAT_ENABLE"});
  std::vector<Setting> settings;
  for (const auto& [name, value] : environment) settings.push_back({name, value});
  return settings;
}

}  // namespace torchbpf::nccl
