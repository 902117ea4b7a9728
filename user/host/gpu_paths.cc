#include "host/gpu_paths.h"

#include <fcntl.h>
#include <linux/pci_regs.h>
#include <sys/vfs.h>

#include <filesystem>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "host/mounts.h"
#include "host/path_in_root.h"

namespace torchbpf {
namespace {

constexpr int kMaxCapabilities = 64;
constexpr uint64_t kLeastFree = 32 << 20;  // About the largest piece that NCCL asks for.

// Only root may read this far into a device's configuration.
bool RedirectsPeers(const std::filesystem::path& bridge) {
  const UniqueFd config(open((bridge / "config").c_str(), O_RDONLY | O_CLOEXEC));
  off_t offset = PCI_CFG_SPACE_SIZE;
  for (int i = 0; config && offset >= PCI_CFG_SPACE_SIZE && i < kMaxCapabilities; ++i) {
    struct {
      uint32_t header;
      uint16_t supported;
      uint16_t control;
    } capability{};
    if (pread(config.get(), &capability, sizeof capability, offset) != sizeof capability) break;
    if (PCI_EXT_CAP_ID(capability.header) == PCI_EXT_CAP_ID_ACS) {
      return (capability.control & (PCI_ACS_RR | PCI_ACS_CR)) != 0;
    }
    offset = PCI_EXT_CAP_NEXT(capability.header);
  }
  return false;
}

}  // namespace

std::vector<HostEvent> PeerToPeerObstacles(const std::string& bus_id) {
  std::error_code error;
  const std::filesystem::path device = std::filesystem::canonical("/sys/bus/pci/devices/" + bus_id, error);
  if (error) return {};
  std::vector<HostEvent> events;
  std::vector<std::string> bridges;
  for (std::filesystem::path above = device.parent_path(); above.has_relative_path(); above = above.parent_path()) {
    if (RedirectsPeers(above)) bridges.push_back(above.filename());
  }
  if (!bridges.empty()) {
    events.push_back({"acs", absl::StrCat("ACS is on above GPU ", bus_id, ", in ", absl::StrJoin(bridges, ", "))});
  }
  if (absl::StartsWith(ReadFile(device / "iommu_group/type", 64).value_or(""), "DMA")) {
    events.push_back({"iommu", absl::StrCat("The IOMMU translates the addresses of GPU ", bus_id)});
  }
  return events;
}

std::optional<HostEvent> FullSharedMemory(int tid) {
  const UniqueFd root(open(ProcPath(tid, "root").c_str(), O_PATH | O_CLOEXEC));
  const std::optional<UniqueFd> folder = root ? FindCachedInRoot(root, "/dev/shm") : std::nullopt;
  struct statfs space {};
  if (!folder || !*folder || !IsLocalFile(tid, folder->get()) || fstatfs(folder->get(), &space) != 0) {
    return std::nullopt;
  }
  const uint64_t free = space.f_bavail * space.f_bsize;
  if (space.f_blocks == 0 || free >= kLeastFree) return std::nullopt;
  return HostEvent{"shm_full", absl::StrCat("The job's /dev/shm has ", free >> 20, " of ",
                                            (space.f_blocks * space.f_bsize) >> 20, " MB free")};
}

}  // namespace torchbpf
