#include "cli/flame_file.h"

#include "absl/strings/ascii.h"
#include "base/text.h"
#include "cli/console.h"

namespace torchbpf {

absl::Status FlameFile::Create() {
  const std::string name = absl::AsciiStrToLower(path_);
  if (absl::EndsWith(name, ".svg")) render_ = RenderFlameSvg;
  if (absl::EndsWith(name, ".folded") || name == "-") render_ = RenderFolded;
  if (absl::EndsWith(name, ".pb.gz") || absl::EndsWith(name, ".pprof")) render_ = RenderPprof;
  if (render_ != nullptr) return file_.Create();
  return absl::InvalidArgumentError(
      absl::StrCat("cannot tell a format from the name ", path_, ". End it in .svg, .folded or .pb.gz."));
}

absl::Status FlameFile::Write(const Profile& profile, const FlameOptions& options) {
  const FlameTree tree(profile, options);
  absl::Status status = file_.Commit(render_(tree));
  if (status.ok() && path_ != "-") Say("wrote " + path_);
  if (tree.nodes.size() == 1) Say("no thread waited. --mode wall adds running time, and --all-threads idle threads.");
  return status;
}

}  // namespace torchbpf
