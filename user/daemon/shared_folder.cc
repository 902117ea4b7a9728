#include "daemon/shared_folder.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <filesystem>

#include "absl/cleanup/cleanup.h"
#include "base/folders.h"
#include "base/packed_text.h"
#include "base/random_name.h"
#include "base/text.h"
#include "host/host_events.h"
#include "snapshot/snapshot_file.h"

namespace torchbpf {
namespace {

constexpr int kFolderAnswersWithinMs = 8000;
constexpr size_t kRoomOfARun = 64 << 20;
constexpr size_t kMaxEntries = 1 << 20;

// A reader on another host sees it whole or not at all.
absl::Status WriteWhole(int folder, const std::string& name, absl::string_view data) {
  const std::string unfinished = ".unfinished-" + RandomName();
  const UniqueFd file(openat(folder, unfinished.c_str(), O_CREAT | O_EXCL | O_WRONLY, S_IRUSR | S_IWUSR));
  if (!file) return ErrnoStatus(errno);
  absl::Status status = WriteAll(file.get(), data);
  if (status.ok() && (fsync(file.get()) != 0 || renameat(folder, unfinished.c_str(), folder, name.c_str()) != 0)) {
    status = ErrnoStatus(errno);
  }
  if (!status.ok()) unlinkat(folder, unfinished.c_str(), 0);
  return status;
}

// Listing a folder also makes NFS check what it has cached of it.
std::vector<std::string> NamesIn(int folder, const SharedFolder::Filter& wanted) {
  std::vector<std::string> names;
  std::error_code error;
  size_t entries = 0;
  for (std::filesystem::directory_iterator entry(PathOfFd(folder), error), end;
       !error && entry != end && ++entries <= kMaxEntries; entry.increment(error)) {
    if (std::string name = entry->path().filename(); wanted(name)) names.push_back(std::move(name));
  }
  return names;
}

bool BelongsTo(const UniqueFd& file, std::optional<uid_t> owner) {
  struct stat info {};
  return fstat(file.get(), &info) == 0 && info.st_uid == owner;
}

// Nothing if the writer falls silent.
std::optional<std::string> ReadWhileItComes(int pipe) {
  std::string text;
  std::array<char, 65536> buffer;
  while (true) {
    pollfd polled{pipe, POLLIN, 0};
    const int ready = poll(&polled, 1, kFolderAnswersWithinMs);
    if (ready == 0) return std::nullopt;
    if (ready < 0) continue;
    const ssize_t size = read(pipe, buffer.data(), buffer.size());
    if (size <= 0) return text;
    text.append(buffer.data(), size);
  }
}

uint32_t NumberInVariable(const char* name) {
  const char* text = std::getenv(name);
  uint32_t number = 0;
  return text != nullptr && absl::SimpleAtoi(text, &number) ? number : 0;
}

}  // namespace

SharedFolder::SharedFolder(const std::string& path, std::optional<Identity> user) : user_(std::move(user)) {
  std::error_code ignored;
  path_ = std::filesystem::absolute(path, ignored);
  while (path_.size() > 1 && path_.back() == '/') path_.pop_back();
}

absl::Status SharedFolder::InFolder(const std::string& below, bool create, const Work& work, int output) const {
  // One that is stuck must not keep the job's output open.
  for (const int fd : NumberedEntries("/proc/self/fd", kMaxEntries)) {
    if (fd != output) close(fd);
  }
  if (user_ && !user_->Assume()) return ErrnoStatus(errno);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  absl::StatusOr<UniqueFd> folder = OpenFolder(path_, {.create = create ? mode_t{S_IRWXU} : 0});
  if (!folder.ok()) return folder.status();
  if (below.empty()) return work(folder->get(), output);
  if (create && mkdirat(folder->get(), below.c_str(), S_IRWXU) != 0 && errno != EEXIST) return ErrnoStatus(errno);
  const UniqueFd inner(openat(folder->get(), below.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW));
  if (!inner) return ErrnoStatus(errno);
  if (!BelongsTo(inner, owner_)) return absl::PermissionDeniedError(below + " in it is another user's");
  return work(inner.get(), output);
}

// The child's output ends with a line break and the message of its error, if any.
absl::StatusOr<std::string> SharedFolder::InChild(const std::string& below, bool create, const Work& work) {
  const absl::Status silent = absl::DeadlineExceededError("its file system does not answer");
  if (left_behind_ != 0 && waitpid(left_behind_, nullptr, WNOHANG) == 0) return silent;
  left_behind_ = 0;
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return ErrnoStatus(errno);
  const UniqueFd output(ends[0]);
  const int pid = fork();
  if (pid == 0) {
    const absl::Status status = InFolder(below, create, work, ends[1]);
    _exit(WriteAll(ends[1], absl::StrCat("\n", status.message(), "\n")).ok() ? 0 : 1);
  }
  const int error = errno;
  close(ends[1]);
  if (pid < 0) return ErrnoStatus(error);
  std::optional<std::string> text = ReadWhileItComes(output.get());
  if (!text) {
    left_behind_ = pid;
    return silent;
  }
  waitpid(pid, nullptr, 0);
  if (absl::EndsWith(*text, "\n\n")) return text->substr(0, text->size() - 2);
  if (!absl::EndsWith(*text, "\n")) return absl::UnavailableError("the process that was to use it has died");
  text->pop_back();
  return absl::UnavailableError(text->substr(text->rfind('\n') + 1));
}

absl::Status SharedFolder::Check() {
  const absl::StatusOr<std::string> owner = InChild("", /*create=*/true, [](int folder, int output) {
    const std::string name = ".trial-" + RandomName();
    const absl::Cleanup tidy = [&] { unlinkat(folder, name.c_str(), 0); };
    if (absl::Status status = WriteWhole(folder, name, ""); !status.ok()) return status;
    struct stat info {};
    if (fstatat(folder, name.c_str(), &info, AT_SYMLINK_NOFOLLOW) != 0) return ErrnoStatus(errno);
    return WriteAll(output, absl::StrCat(info.st_uid));
  });
  if (uid_t uid = 0; owner.ok() && absl::SimpleAtoi(*owner, &uid)) owner_ = uid;
  return owner.status();
}

absl::Status SharedFolder::LearnOwner() { return owner_ ? absl::OkStatus() : Check(); }

absl::Status SharedFolder::Put(const std::string& below, const std::string& name, absl::string_view data) {
  if (absl::Status status = LearnOwner(); !status.ok()) return status;
  const Work write = [&](int folder, int /*output*/) { return WriteWhole(folder, name, data); };
  const absl::Status status = InChild(below, /*create=*/true, write).status();
  // Another host may just have cleared that folder away.
  return status.ok() || below.empty() ? status : InChild(below, /*create=*/true, write).status();
}

absl::StatusOr<SharedFolder::Files> SharedFolder::Get(const std::string& below, const Filter& wanted) {
  if (absl::Status status = LearnOwner(); !status.ok()) return status;
  const absl::StatusOr<std::string> packed = InChild(below, /*create=*/false, [&](int folder, int output) {
    size_t left = kMaxSnapshotSize;
    for (const std::string& name : NamesIn(folder, wanted)) {
      const UniqueFd handle(openat(folder, name.c_str(), O_PATH | O_NOFOLLOW));
      const UniqueFd file = BelongsTo(handle, owner_) ? ReopenRegular(handle) : UniqueFd();
      const absl::StatusOr<std::string> data = ReadAll(file.get(), left);
      if (!data.ok()) continue;
      left -= data->size();
      if (absl::Status status = WriteAll(output, Pack({name, *data})); !status.ok()) return status;
    }
    return absl::OkStatus();
  });
  if (!packed.ok()) return packed.status();
  Files files;
  absl::string_view rest = *packed;
  while (const std::optional<absl::string_view> name = TakePacked(rest)) {
    files.emplace(*name, TakePacked(rest).value_or(""));
  }
  return files;
}

void SharedFolder::Clear(const std::string& below, const Filter& unwanted) {
  InChild(below, /*create=*/false, [&](int folder, int /*output*/) {
    for (const std::string& name : NamesIn(folder, unwanted)) unlinkat(folder, name.c_str(), 0);
    if (!below.empty()) unlinkat(folder, ("../" + below).c_str(), AT_REMOVEDIR);
    return absl::OkStatus();
  }).IgnoreError();
}

IncidentName SharedFolder::Whole(IncidentName name) const {
  name.host = HostName();
  std::ranges::replace_if(
      name.host, [](char letter) { return !absl::ascii_isalnum(letter) && letter != '.'; }, '_');
  // Inside a container, the kernel may not tell.
  if (const uint32_t job = NumberInVariable("SLURM_JOB_ID"); job != 0 && name.slurm_job.empty()) {
    name.slurm_job = absl::StrCat(job);
  }
  name.restarts = NumberInVariable("SLURM_RESTART_COUNT");
  return name;
}

absl::StatusOr<std::string> SharedFolder::Write(const IncidentName& name, absl::string_view data) {
  const std::string file = Whole(name).File();
  if (absl::Status status = Put("", file, data); !status.ok()) return status;
  std::erase_if(written_, [&](const auto& old) { return old.first.File() == name.File(); });
  size_t total = data.size();
  const auto earlier = written_;
  for (auto old = earlier.rbegin(); old != earlier.rend(); ++old) {
    if (old->first.time == name.time || (total += old->second) > kRoomOfARun) Remove(old->first);
  }
  written_.emplace_back(name, data.size());
  return absl::StrCat(path_, "/", file);
}

void SharedFolder::Remove(const IncidentName& name) {
  const auto old = std::ranges::find(written_, name.time, [](const auto& one) { return one.first.time; });
  if (old == written_.end()) return;
  const std::string file = Whole(old->first).File();
  written_.erase(old);
  InChild("", /*create=*/false, [&](int folder, int /*output*/) {
    unlinkat(folder, file.c_str(), 0);
    return absl::OkStatus();
  }).IgnoreError();
}

absl::StatusOr<std::string> SharedFolder::Read(const IncidentName& name) {
  const std::string file = Whole(name).File();
  absl::StatusOr<Files> files = Get("", [&](absl::string_view other) { return other == file; });
  if (!files.ok()) return files.status();
  if (files->empty()) return absl::NotFoundError("it has gone");
  return std::move(files->begin()->second);
}

std::vector<IncidentName> SharedFolder::List() const {
  std::vector<IncidentName> names(written_.size());
  std::ranges::transform(written_, names.begin(), [](const auto& one) { return one.first; });
  std::ranges::sort(names, {}, &IncidentName::time);
  return names;
}

}  // namespace torchbpf
