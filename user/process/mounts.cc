#include "process/mounts.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <map>

#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/text.h"
#include "base/time.h"
#include "process/procfs.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxMountTableSize = 8 << 20;
constexpr Nanos kMountsKeptFor = 2 * kSecond;

// A host of many containers has thousands of mounts, and a process has hundreds of mappings.
const std::vector<Mount>& MountsOf(int tid) {
  static std::map<int, std::vector<Mount>> tables;
  static Nanos read_at = 0;
  if (MonotonicNow() - read_at > kMountsKeptFor) {
    tables.clear();
    read_at = MonotonicNow();
  }
  const auto [slot, is_new] = tables.try_emplace(tid);
  if (is_new) slot->second = ParseMounts(ReadFile(ProcPath(tid, "mountinfo"), kMaxMountTableSize).value_or(""));
  return slot->second;
}

// That of anonymous shared memory, which no table lists.
uint64_t SharedMemoryDevice() {
  struct stat info {};
  fstat(UniqueFd(memfd_create("probe", MFD_CLOEXEC)).get(), &info);
  return info.st_dev;
}

}  // namespace

bool Mount::IsLocal() const {
  return !absl::StartsWith(type, "fuse") &&
         (major(device) != 0 ||
          IsOneOf(type, {"tmpfs", "devtmpfs", "ramfs", "rootfs", "hugetlbfs", "overlay", "btrfs", "zfs"}));
}

// Each line reads "id parent major:minor root point options [tags...] - type source options".
std::vector<Mount> ParseMounts(absl::string_view table) {
  std::vector<Mount> mounts;
  for (const absl::string_view line : absl::StrSplit(table, '\n')) {
    const std::vector<absl::string_view> fields = absl::StrSplit(line, ' ');
    const auto dash = std::ranges::find(fields, absl::string_view("-"));
    if (dash - fields.begin() < 6 || fields.end() - dash < 2) continue;
    const std::pair<absl::string_view, absl::string_view> numbers = absl::StrSplit(fields[2], ':');
    Mount mount{.point = absl::StrReplaceAll(fields[4], {{"\\040", " "}}), .type = std::string(dash[1])};
    uint32_t high = 0;
    uint32_t low = 0;
    if (!absl::SimpleAtoi(fields[0], &mount.id) || !absl::SimpleAtoi(numbers.first, &high) ||
        !absl::SimpleAtoi(numbers.second, &low)) {
      continue;
    }
    mount.device = makedev(high, low);
    mounts.push_back(std::move(mount));
  }
  return mounts;
}

// A container's mappings can name the device under its overlay, which only the host has mounted.
bool IsLocalDevice(int tid, uint64_t device) {
  static const uint64_t kSharedMemory = SharedMemoryDevice();
  if (major(device) != 0 || device == kSharedMemory) return true;
  for (const int viewer : {tid, getpid()}) {
    const std::vector<Mount>& mounts = MountsOf(viewer);
    const auto mount = std::ranges::find(mounts, device, &Mount::device);
    if (mount != mounts.end()) return mount->IsLocal();
  }
  return false;
}

bool IsLocalFile(int tid, int handle) {
  const std::vector<int64_t> id =
      NumbersOnLine(ReadFile(absl::StrCat("/proc/self/fdinfo/", handle), 4096).value_or(""), "mnt_id:");
  const auto holds_it = [&](const Mount& mount) { return mount.id == id[0] && mount.IsLocal(); };
  return !id.empty() && std::ranges::any_of(MountsOf(tid), holds_it);
}

Mount MountOfPath(int tid, absl::string_view absolute) {
  Mount deepest;
  const std::string folder = absl::StrCat(absolute, "/");
  for (const Mount& mount : MountsOf(tid)) {
    const bool holds_it = mount.point == "/" || absl::StartsWith(folder, mount.point + "/");
    if (holds_it && mount.point.size() >= deepest.point.size()) deepest = mount;
  }
  return deepest;
}

}  // namespace torchbpf
