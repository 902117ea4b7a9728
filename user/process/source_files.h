// The text of source lines, for reports.
#pragma once

#include <map>
#include <string>

namespace torchbpf {

// The files that one process names.
class SourceFiles {
 public:
  // Trimmed. Empty unless the file is a regular one that the user of thread `tid` can read.
  const std::string& Line(int tid, const std::string& path, int line);

 private:
  std::map<std::pair<std::string, int>, std::string> lines_;
};

}  // namespace torchbpf
