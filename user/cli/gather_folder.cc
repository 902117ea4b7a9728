#include "cli/gather_folder.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdio>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "base/folders.h"
#include "base/text.h"
#include "cli/child.h"
#include "cli/console.h"
#include "cli/output_file.h"
#include "cli/snapshot_files.h"

namespace torchbpf {
namespace {

constexpr int kMaxFoldersASecond = 100;
constexpr const char* kListOfStems = "/.hosts";
constexpr size_t kMaxListSize = 1 << 24;

}  // namespace

absl::StatusOr<std::string> MakeGatherFolder(const std::string& wanted) {
  const std::string dated = absl::FormatTime("torchbpf-%Y%m%d-%H%M%S", absl::Now(), absl::LocalTimeZone());
  for (int attempt = 1;; ++attempt) {
    const std::string folder = !wanted.empty() ? wanted : attempt == 1 ? dated : absl::StrCat(dated, "-", attempt);
    const absl::Status status = MakeOutputFolder(folder);
    if (absl::IsAlreadyExists(status) && wanted.empty() && attempt < kMaxFoldersASecond) continue;
    if (!status.ok() && (wanted.empty() || !absl::IsAlreadyExists(status))) {
      return absl::UnavailableError(
          absl::StrCat("cannot make the folder ", folder, ": ", status.message(), ". Give -o another."));
    }
    // Fails before the long part, if it is going to.
    const absl::Status writable = OutputFile(folder + "/snapshots").Create();
    return writable.ok() ? absl::StatusOr<std::string>(folder) : writable;
  }
}

absl::Status SetEarlierFilesAside(const std::string& folder, const std::set<std::string>& stems) {
  const FolderRules rules{.trusted = InvokingUser().value_or(User{}).uid};
  const absl::StatusOr<UniqueFd> from = OpenFolder(folder, rules);
  if (!from.ok()) return from.status();
  const UniqueFd list = ReopenRegular(UniqueFd(openat(from->get(), kListOfStems + 1, O_PATH | O_NOFOLLOW | O_CLOEXEC)));
  std::set<std::string> earlier =
      absl::StrSplit(ReadAll(list.get(), kMaxListSize).value_or(""), '\n', absl::SkipEmpty());
  earlier.insert(stems.begin(), stems.end());
  std::vector<std::string> names;
  for (const std::string& stem : earlier) {
    for (const std::string& name : {stem + ".json", absl::StrCat(stem, kMissingSuffix)}) {
      struct stat info {};
      if (!absl::StrContains(name, '/') && fstatat(from->get(), name.c_str(), &info, AT_SYMLINK_NOFOLLOW) == 0)
        names.push_back(name);
    }
  }
  if (!names.empty()) {
    const std::string aside = folder + absl::FormatTime("/.before-%Y%m%d-%H%M%E3S", absl::Now(), absl::LocalTimeZone());
    absl::Status status = MakeOutputFolder(aside);
    const absl::StatusOr<UniqueFd> to = status.ok() ? OpenFolder(aside, rules) : status;
    status = to.status();
    for (const std::string& name : names) {
      if (status.ok() && renameat(from->get(), name.c_str(), to->get(), name.c_str()) != 0) status = ErrnoStatus(errno);
    }
    if (!status.ok()) {
      return absl::UnavailableError(absl::StrCat("cannot move the earlier snapshots out of ", folder, ": ",
                                                 status.message(), ". Give -o another folder."));
    }
    Say(absl::StrCat("moved ", Count(names.size(), "earlier file"), " to ", aside));
  }
  OutputFile file(folder + kListOfStems);
  const absl::Status created = file.Create();
  return created.ok() ? file.Commit(absl::StrJoin(stems, "\n") + "\n") : created;
}

}  // namespace torchbpf
