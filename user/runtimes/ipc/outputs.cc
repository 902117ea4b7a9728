#include "runtimes/ipc/outputs.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>

#include "base/data_rate.h"
#include "base/paths.h"
#include "base/text.h"
#include "rules/rules.h"
#include "runtimes/ipc/descriptors.h"
#include "target/other_processes.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxOutputsExamined = 16;
constexpr size_t kMaxFileInfoSize = 1 << 16;
constexpr int kOctal = 8;

bool IsAppendedTo(const JobView& job, const ProcessView& process, uint32_t fd) {
  const std::string info =
      job.target.ReadKernelFile(ProcPath(process.live_tid(), absl::StrCat("fdinfo/", fd)), kMaxFileInfoSize);
  const size_t line = info.find("flags:");
  int flags = 0;
  if (const size_t digits = info.find('0', line); digits != std::string::npos) {
    std::from_chars(&info[digits], info.data() + info.size(), flags, kOctal);
  }
  return (flags & O_APPEND) != 0;
}

// A download that has been resumed is appended to as well, but faster.
bool IsLog(const JobView& job, const ProcessView& process, const file_record& file, const std::string& path,
           bool fast) {
  const auto is_stream = [&](int fd) {
    const file_record* stream = Descriptors::Of(job).Find(process.pid(), fd);
    return stream != nullptr && stream->device == file.device && stream->inode == file.inode;
  };
  return is_stream(STDOUT_FILENO) || is_stream(STDERR_FILENO) ||
         process.classifier->rules().Lists(NameList::kLogs, Basename(path)) ||
         (!fast && IsAppendedTo(job, process, file.fd));
}

}  // namespace

std::optional<Outputs::Growth> Outputs::Update(const JobView& job, const ProcessView& process) {
  const Nanos last = std::exchange(listed_at_, job.now);
  auto before = std::exchange(sizes_, {});
  std::optional<Growth> most;
  size_t examined = 0;
  for (const file_record* file : Descriptors::Of(job).FilesOf(process.pid())) {
    if (!S_ISREG(file->mode) || (file->flags & FILE_WRITABLE) == 0) continue;
    const std::pair id(file->device, static_cast<uint64_t>(file->inode));
    sizes_[id] = file->sent;
    const uint64_t bytes = file->sent - std::min<uint64_t>(before[id], file->sent);
    if (last == 0 || bytes <= (most ? most->bytes : 0) || ++examined > kMaxOutputsExamined) continue;
    std::string path = PathOfDescriptor(job.target, process.live_tid(), static_cast<int>(file->fd));
    const bool shared_memory = StartsWithAny(path, {"/dev/", "/memfd:"});
    const bool fast = before[id] > 0 && IsFasterThanALog(bytes, job.now - last);
    if (!path.empty() && !shared_memory && !IsLog(job, process, *file, path, fast)) most = {std::move(path), bytes};
  }
  return most;
}

}  // namespace torchbpf
