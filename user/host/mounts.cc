#include "host/mounts.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <map>
#include <memory>

#include "base/text.h"
#include "base/time.h"
#include "host/procfs.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxMountTableSize = 8 << 20;
constexpr Nanos kMountsKeptFor = 2 * kSecond;

struct MountTable {
  std::vector<Mount> mounts;
  std::string user_namespace;
};

// A host of many containers has thousands of mounts, and a process has hundreds of mappings.
std::shared_ptr<const MountTable> MountsOf(int tid) {
  static std::map<int, std::shared_ptr<const MountTable>> tables;
  static Nanos read_at = 0;
  if (MonotonicNow() - read_at > kMountsKeptFor) {
    tables.clear();
    read_at = MonotonicNow();
  }
  std::shared_ptr<const MountTable>& table = tables[tid];
  if (!table) {
    table = std::make_shared<MountTable>(
        MountTable{ParseMounts(ReadFile(ProcPath(tid, "mountinfo"), kMaxMountTableSize).value_or("")),
                   ReadLink(ProcPath(tid, "ns/user"))});
  }
  return table;
}

// An overlay that a user has mounted in a namespace of their own lies over FUSE as a rule, as Apptainer's does. That
// cannot be checked, as the layers are out of sight once the container has changed its root.
bool IsLocalMount(const MountTable& table, const Mount& mount) {
  if (mount.type != "overlay") return mount.IsLocal();
  const std::shared_ptr<const MountTable> own = MountsOf(getpid());
  return table.user_namespace == own->user_namespace ||
         std::ranges::find(own->mounts, mount.device, &Mount::device) != own->mounts.end();
}

// That of anonymous shared memory, which no table lists.
uint64_t SharedMemoryDevice() {
  struct stat info {};
  fstat(UniqueFd(memfd_create("probe", MFD_CLOEXEC)).get(), &info);
  return info.st_dev;
}

}  // namespace

// A container's mappings can name the device under its overlay, which only the host has mounted.
bool IsLocalDevice(int tid, uint64_t device) {
  static const uint64_t kSharedMemory = SharedMemoryDevice();
  if (device == kSharedMemory) return true;
  for (const int viewer : {tid, getpid()}) {
    const std::shared_ptr<const MountTable> table = MountsOf(viewer);
    const auto mount = std::ranges::find(table->mounts, device, &Mount::device);
    if (mount != table->mounts.end()) return IsLocalMount(*table, *mount);
  }
  // Lustre makes up a number that looks like a disk's.
  return access(absl::StrCat("/sys/dev/block/", major(device), ":", minor(device)).c_str(), F_OK) == 0;
}

bool IsLocalFile(int tid, int handle) {
  const std::vector<int64_t> id =
      NumbersOnLine(ReadFile(absl::StrCat("/proc/self/fdinfo/", handle), 4096).value_or(""), "mnt_id:");
  const std::shared_ptr<const MountTable> table = MountsOf(tid);
  const auto holds_it = [&](const Mount& mount) { return mount.id == id[0] && IsLocalMount(*table, mount); };
  return !id.empty() && std::ranges::any_of(table->mounts, holds_it);
}

Mount MountOfPath(int tid, absl::string_view absolute) {
  Mount deepest;
  const std::string folder = absl::StrCat(absolute, "/");
  const std::shared_ptr<const MountTable> table = MountsOf(tid);
  for (const Mount& mount : table->mounts) {
    const bool holds_it = mount.point == "/" || absl::StartsWith(folder, mount.point + "/");
    if (holds_it && mount.point.size() >= deepest.point.size()) deepest = mount;
  }
  return deepest;
}

bool IsLocalPath(int tid, absl::string_view absolute) {
  return IsLocalMount(*MountsOf(tid), MountOfPath(tid, absolute));
}

}  // namespace torchbpf
