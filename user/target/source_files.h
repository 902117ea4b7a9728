// The text of source lines, for reports.
#pragma once

#include <map>
#include <string>
#include <tuple>

#include "target/job_view.h"

namespace torchbpf {

// Trimmed, with its secrets masked, and cut to a length that a report can show.
std::string TidyLine(absl::string_view line);

// The files that one process names. It quotes none that may have changed since the code was made from it.
class SourceFiles {
 public:
  // The file that was read last, for a caller that quotes many of its lines in a row.
  struct Text {
    std::string file;
    std::string text;
  };

  // Sets `source` or `source_changed`, or neither unless the file is a regular one that the process's user can read.
  // `script` is null for a native frame.
  void Quote(const ProcessView& process, const ScriptFrame* script, Frame& frame, Text* last = nullptr);

 private:
  // By file, line and compiled code, as a module can be loaded again. Nothing for a file that has changed.
  std::map<std::tuple<std::string, int, Address>, std::optional<std::string>> lines_;
};

}  // namespace torchbpf
