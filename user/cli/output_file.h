#pragma once

#include <string>

#include "base/files.h"
#include "base/folders.h"

namespace torchbpf {

// Whose folders and links may be on the way to what we write: also those of the user who ran sudo.
FolderRules FolderRulesOfCaller();

// Written under another name and then renamed, so that a failure leaves any earlier file whole, and a link that
// someone has planted at the path is replaced and not followed. It is made first, to fail before the long part.
class OutputFile {
 public:
  explicit OutputFile(std::string path) : path_(std::move(path)) {}
  ~OutputFile() {
    if (!temporary_.empty()) unlink(temporary_.c_str());
  }
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  absl::Status Create();
  absl::Status Commit(absl::string_view data);
  absl::Status CreateAndCommit(absl::string_view data);

 private:
  absl::Status Failure(const absl::Status& cause) const;

  std::string path_;
  std::string temporary_;
  UniqueFd folder_;
  std::string name_;  // By way of that, so that no link can be put into the path meanwhile.
  UniqueFd fd_;
};

// A private one, for the user who ran sudo. Fails with kAlreadyExists if something has that name.
absl::Status MakeOutputFolder(const std::string& path);

}  // namespace torchbpf
