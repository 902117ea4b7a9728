// The text of source lines, for reports.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "target/target.h"

namespace torchbpf {

// Trimmed, cut to a length that a report can show, and with its secrets masked.
std::string TidyLine(absl::string_view line);

// The files that one process names.
class SourceFiles {
 public:
  // Trimmed. Empty unless the file is a regular one that the user of thread `tid` can read.
  const std::string& Line(Target& target, int tid, const std::string& path, int line);

  // In Python source, the tests that decide whether a line is reached, innermost first: each `if` around it, and each
  // before it in its function that returns or continues at once.
  const std::vector<std::string>& TestsBefore(Target& target, int tid, const std::string& path, int line);

 private:
  std::map<std::pair<std::string, int>, std::vector<std::string>> tests_;
  std::map<std::pair<std::string, int>, std::string> lines_;
};

}  // namespace torchbpf
