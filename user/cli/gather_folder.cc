#include "cli/gather_folder.h"

#include <fcntl.h>

#include <cstdio>
#include <filesystem>

#include "absl/time/clock.h"
#include "base/folders.h"
#include "base/text.h"
#include "cli/console.h"
#include "cli/output_file.h"
#include "daemon/incident_name.h"
#include "snapshot/fields.h"

namespace torchbpf {
namespace {

constexpr int kMaxFoldersASecond = 100;
constexpr size_t kMaxFilesSearched = 1 << 17;

// By what it is, so that the user's other files stay.
bool IsEarlierFile(const std::string& path) {
  if (absl::EndsWith(path, engine::kMissingSuffix)) return true;
  if (!absl::EndsWith(path, ".json") || IncidentName::Parse(Basename(path))) return false;
  const UniqueFd file = ReopenRegular(UniqueFd(open(path.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC)));
  std::string start(64, '\0');
  return read(file.get(), start.data(), start.size()) > 0 && absl::StrContains(start, kSnapshotFormat);
}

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

absl::StatusOr<std::string> MakeEmptyFolder(const std::string& wanted) {
  if (std::error_code error;
      std::filesystem::is_directory(wanted, error) && !std::filesystem::is_empty(wanted, error)) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the folder ", wanted, " is not empty, and redacted files must not be mixed with others. Give -o a new one."));
  }
  return MakeGatherFolder(wanted);
}

absl::Status SetEarlierFilesAside(const std::string& folder, const std::set<std::string>& stems) {
  const absl::StatusOr<UniqueFd> from = OpenFolder(folder, FolderRulesOfCaller());
  if (!from.ok()) return from.status();
  std::vector<std::string> names;
  std::error_code error;
  size_t searched = 0;
  for (std::filesystem::directory_iterator entry(PathOfFd(from->get()), error), end;
       !error && entry != end && ++searched < kMaxFilesSearched; entry.increment(error)) {
    const std::filesystem::path& path = entry->path();
    if (IsEarlierFile(path) || (path.extension() == ".json" && stems.contains(path.stem()))) {
      names.push_back(path.filename());
    }
  }
  if (!names.empty()) {
    const std::string aside = folder + absl::FormatTime("/.before-%Y%m%d-%H%M%E3S", absl::Now(), absl::LocalTimeZone());
    absl::Status status = MakeOutputFolder(aside);
    const absl::StatusOr<UniqueFd> to = status.ok() ? OpenFolder(aside, FolderRulesOfCaller()) : status;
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
  return absl::OkStatus();
}

}  // namespace torchbpf
