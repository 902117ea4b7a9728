// A flame graph's file, in the format that its name asks for.
#pragma once

#include <string>

#include "cli/output_file.h"
#include "report/flame_tree.h"

namespace torchbpf {

class FlameFile {
 public:
  explicit FlameFile(const std::string& path) : path_(path), file_(path) {}

  // Fails before the recording, if it is going to.
  absl::Status Create();
  absl::Status Write(const Profile& profile, const FlameOptions& options);

 private:
  std::string path_;
  OutputFile file_;
  std::string (*render_)(const FlameTree&) = nullptr;
};

}  // namespace torchbpf
