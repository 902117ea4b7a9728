// The --state-dir of `run` and `watch`, which many hosts and jobs may use at once. It relies on no lock and no clock.
//
// Each call is made by a child process, which has the rights of the job's user and can be left behind on a dead mount.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "base/identity.h"
#include "daemon/incidents.h"

namespace torchbpf {

class SharedFolder : public IncidentFolder {
 public:
  using Filter = std::function<bool(absl::string_view name)>;
  using Files = std::map<std::string, std::string>;  // By name.

  // With a `user`, root acts as that one.
  SharedFolder(const std::string& path, std::optional<Identity> user);

  const std::string& path() const { return path_; }
  // Makes it if need be, and tries it. Like all calls, it fails with kDeadlineExceeded if the mount does not answer.
  absl::Status Check();

  // These know only the incidents that were written through this object, so no one trims another's.
  absl::StatusOr<std::string> Write(const IncidentName& name, absl::string_view data) override;
  absl::StatusOr<std::string> Read(const IncidentName& name) override;
  std::vector<IncidentName> List() const override;
  uint64_t largest() const override { return UINT64_MAX; }
  void Remove(const IncidentName& name);
  // As it is named in the folder: with this host, and with what Slurm has told us of the job.
  IncidentName Whole(IncidentName name) const;

  // `below` is empty or names a folder in this one. Files and such folders count only if they are the user's own.
  absl::Status Put(const std::string& below, const std::string& name, absl::string_view data);
  // It may leave out some if they are very large together.
  absl::StatusOr<Files> Get(const std::string& below, const Filter& wanted);
  // The folder goes too if that leaves it empty.
  void Clear(const std::string& below, const Filter& unwanted);
  uid_t uid() const { return user_ ? user_->uid : geteuid(); }

 private:
  // What it writes to `output` is the result.
  using Work = std::function<absl::Status(int folder, int output)>;

  absl::StatusOr<std::string> InChild(const std::string& below, bool create, const Work& work);
  absl::Status InFolder(const std::string& below, bool create, const Work& work, int output) const;
  absl::Status LearnOwner();

  std::string path_;
  std::optional<Identity> user_;
  std::optional<uid_t> owner_;  // Of the files that we make. A mount may map our user to another.
  int left_behind_ = 0;
  std::vector<std::pair<IncidentName, size_t>> written_;  // With their sizes, in the order of writing.
};

}  // namespace torchbpf
