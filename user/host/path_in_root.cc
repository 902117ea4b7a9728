#include "host/path_in_root.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/syscall.h>

#include <array>
#include <cerrno>
#include <climits>
#include <vector>

#include "absl/strings/str_split.h"

namespace torchbpf {
namespace {

constexpr int kMaxPathSteps = 256;

UniqueFd Resolve(const UniqueFd& root, const std::string& absolute, uint64_t more) {
  open_how how{.flags = O_PATH | O_CLOEXEC, .mode = 0, .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS | more};
  return UniqueFd(static_cast<int>(syscall(SYS_openat2, root.get(), absolute.c_str(), &how, sizeof how)));
}

// It came with Linux 5.6, and older seccomp filters refuse it.
bool LacksOpenat2(int error) { return error == ENOSYS || error == EPERM; }

UniqueFd ResolveStepByStep(const UniqueFd& root, const std::string& absolute) {
  std::vector<UniqueFd> trail;
  std::vector<std::string> ahead;  // The next name is the last.
  const auto take_up = [&](absl::string_view path) {
    if (path.substr(0, 1) == "/") trail.clear();
    const std::vector<std::string> names = absl::StrSplit(path, '/', absl::SkipEmpty());
    ahead.insert(ahead.end(), names.rbegin(), names.rend());
  };
  take_up(absolute);
  for (int step = 0; step < kMaxPathSteps && !ahead.empty(); ++step) {
    const std::string name = std::move(ahead.back());
    ahead.pop_back();
    if (name == ".." && !trail.empty()) trail.pop_back();
    if (name == ".." || name == ".") continue;
    UniqueFd next(openat((trail.empty() ? root : trail.back()).get(), name.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
    if (!next) return next;
    std::array<char, PATH_MAX> link;
    if (const ssize_t size = readlinkat(next.get(), "", link.data(), link.size()); size > 0) {
      take_up({link.data(), static_cast<size_t>(size)});
    } else {
      trail.push_back(std::move(next));
    }
  }
  return ahead.empty() && !trail.empty() ? std::move(trail.back()) : UniqueFd();
}

}  // namespace

UniqueFd FindInRoot(const UniqueFd& root, const std::string& absolute) {
  UniqueFd handle = Resolve(root, absolute, 0);
  return !handle && LacksOpenat2(errno) ? ResolveStepByStep(root, absolute) : std::move(handle);
}

std::optional<UniqueFd> FindCachedInRoot(const UniqueFd& root, const std::string& absolute) {
  UniqueFd handle = Resolve(root, absolute, RESOLVE_CACHED);
  if (!handle && (errno == EAGAIN || errno == EINVAL || errno == EACCES || LacksOpenat2(errno))) return std::nullopt;
  return handle;
}

}  // namespace torchbpf
