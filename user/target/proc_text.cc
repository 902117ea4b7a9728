#include "target/proc_text.h"

#include <sys/sysmacros.h>

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/text.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxLabelSize = 256;
constexpr size_t kPodUidSize = 36;

// Takes a number and the one separator after it.
uint64_t TakeNumber(absl::string_view& text, int base) {
  uint64_t value = 0;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), value, base).ptr;
  text.remove_prefix(std::min<size_t>(end - text.data() + 1, text.size()));
  return value;
}

}  // namespace

std::string ProcPath(int pid, absl::string_view entry) { return absl::StrCat("/proc/", pid, "/", entry); }

std::vector<Mapping> ParseMappings(absl::string_view text) {
  std::vector<Mapping> mappings;
  for (absl::string_view line : absl::StrSplit(text, '\n', absl::SkipEmpty())) {
    Mapping mapping;
    mapping.start = TakeNumber(line, 16);
    mapping.end = TakeNumber(line, 16);
    // The file is read in pieces while the process runs on, so a range can come twice.
    const bool in_order = mappings.empty() || mappings.back().end <= mapping.start;
    if (line.size() < 5 || mapping.end <= mapping.start || !in_order) continue;
    mapping.writable = line[1] == 'w';
    mapping.executable = line[2] == 'x';
    mapping.shared = line[3] == 's';
    line.remove_prefix(5);
    mapping.offset = TakeNumber(line, 16);
    const uint64_t major = TakeNumber(line, 16);
    mapping.device = makedev(major, TakeNumber(line, 16));
    mapping.inode = TakeNumber(line, 10);
    mapping.deleted = absl::EndsWith(line, " (deleted)");
    mapping.path = std::string(absl::StripSuffix(absl::StripLeadingAsciiWhitespace(line), " (deleted)"));
    mappings.push_back(std::move(mapping));
  }
  return mappings;
}

std::vector<int64_t> NumbersOnLine(absl::string_view text, absl::string_view label) {
  std::vector<int64_t> numbers;
  for (absl::string_view line : absl::StrSplit(text, '\n')) {
    if (!absl::ConsumePrefix(&line, label)) continue;
    for (const absl::string_view word : absl::StrSplit(line, absl::ByAnyChar(" \t"), absl::SkipEmpty())) {
      if (int64_t number = 0; absl::SimpleAtoi(word, &number)) numbers.push_back(number);
    }
    break;
  }
  return numbers;
}

std::optional<TaskStatus> ParseStatus(absl::string_view text) {
  const auto last = [&](absl::string_view label) {
    const std::vector<int64_t> numbers = NumbersOnLine(text, label);
    return numbers.empty() ? -1 : numbers.back();
  };
  if (last("Uid:") < 0 || last("Gid:") < 0) return std::nullopt;
  const std::vector<int64_t> groups = NumbersOnLine(text, "Groups:");
  return TaskStatus{.pid = static_cast<int>(last("Tgid:")),
                    .parent_pid = static_cast<int>(last("PPid:")),
                    .tracer_pid = static_cast<int>(last("TracerPid:")),
                    .uid = static_cast<uid_t>(last("Uid:")),
                    .gid = static_cast<gid_t>(last("Gid:")),
                    .zombie = absl::StrContains(text, "\nState:\tZ") && last("Threads:") <= 1,
                    .kernel_thread = last("Kthread:") == 1,
                    .groups = {groups.begin(), groups.end()}};
}

// By its type: a device number says nothing, as Lustre makes one up.
bool Mount::IsLocal() const {
  return IsOneOf(type, {"ext2",     "ext3",     "ext4",  "xfs",    "btrfs",     "zfs",    "f2fs",
                        "bcachefs", "vfat",     "exfat", "ntfs3",  "squashfs",  "erofs",  "iso9660",
                        "tmpfs",    "devtmpfs", "ramfs", "rootfs", "hugetlbfs", "overlay"});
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

// Each line reads "number:controllers:path".
void AddCgroupLabels(absl::string_view table, JobLabels& labels) {
  for (const absl::string_view line : absl::StrSplit(table, '\n')) {
    const std::vector<absl::string_view> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() < 3) continue;
    const absl::string_view path = fields[2];
    if (path.size() > labels.cgroup.size()) labels.cgroup = std::string(path.substr(0, kMaxLabelSize));
    for (absl::string_view part : absl::StrSplit(path, '/')) {
      if (absl::StrContains(path, "slurm") && absl::ConsumePrefix(&part, "job_") &&
          std::ranges::all_of(part, absl::ascii_isdigit)) {
        labels.slurm_job = std::string(part.substr(0, kMaxLabelSize));
      }
      const absl::string_view pod = absl::StripSuffix(part, ".slice");
      if (pod.size() >= kPodUidSize + 3 && pod.substr(pod.size() - kPodUidSize - 3, 3) == "pod") {
        labels.pod = absl::StrReplaceAll(pod.substr(pod.size() - kPodUidSize), {{"_", "-"}});
      }
    }
  }
}

}  // namespace torchbpf
