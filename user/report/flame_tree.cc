#include "report/flame_tree.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/files.h"
#include "base/rank_text.h"
#include "base/text.h"
#include "report/markup.h"
#include "report/terminal.h"
#include "rules/user_code.h"

namespace torchbpf {
namespace {

using Kind = FlameNode::Kind;

constexpr size_t kMaxNameWidth = 200;
constexpr size_t kMaxDepth = 512;

FlameNode NodeOf(const Frame& frame) {
  const bool with_line = frame.line > 0 && (frame.python || frame.user);
  const std::string function = !frame.function.empty() ? frame.function
                               : frame.module.empty()  ? "?"
                                                       : absl::StrCat("? in ", Basename(frame.module));
  return {.kind = frame.user     ? Kind::kUser
                  : frame.python ? Kind::kPython
                                 : Kind::kNative,
          .name = with_line ? absl::StrCat(function, " (", Basename(frame.file), ":", frame.line, ")") : function,
          .function = function,
          .file = frame.file.empty() ? frame.module : frame.file,
          .line = with_line ? frame.line : 0};
}

// Outermost first. Beside Python frames, the interpreter's own say nothing, and nor do those that have started it.
std::vector<const Frame*> FramesShown(const std::vector<Frame>& stack, bool python_only) {
  const auto own_end = std::ranges::find_if(stack, StartsProcess);
  const bool has_python = std::any_of(stack.begin(), own_end, std::mem_fn(&Frame::python));
  std::vector<const Frame*> frames;
  for (auto frame = stack.begin(); frame != own_end && frames.size() < kMaxDepth; ++frame) {
    const bool plumbing = has_python && StartsWithAny(Basename(frame->module), {"python", "libpython"});
    if (frame->python || (!python_only && !plumbing)) frames.push_back(&*frame);
  }
  while (has_python && !frames.empty() && IsLibcPath(frames.back()->module)) frames.pop_back();
  std::ranges::reverse(frames);
  return frames;
}

// Outermost first.
std::vector<FlameNode> PathOf(const Sample& sample, const FlameOptions& options) {
  const bool merge_ranks = options.merge_ranks;
  std::vector<FlameNode> path = {
      {.name = sample.rank                      ? merge_ranks ? "ranks" : FormatRanks({*sample.rank})
                                    : merge_ranks || sample.pid == 0 ? sample.process
                                                : absl::StrCat(sample.process, " (pid ", sample.pid, ")")},
      {.name = sample.thread.empty() ? "thread" : sample.thread}};
  for (const Frame* frame :
       sample.stack ? FramesShown(*sample.stack, options.python_only) : std::vector<const Frame*>()) {
    FlameNode node = NodeOf(*frame);
    if (!frame->function.empty() || node.name != path.back().name) path.push_back(std::move(node));
  }
  if (!sample.awaited.empty()) path.push_back({.kind = Kind::kAwaited, .name = absl::StrCat("[", sample.awaited, "]")});
  return path;
}

}  // namespace

FlameTree::FlameTree(const Profile& profile, const FlameOptions& options)
    : title(profile.title), duration_ns(profile.duration_ns), nodes({{.name = "all"}}) {
  for (const Sample& sample : profile.samples) {
    if (sample.rank && options.merge_ranks) nodes[0].ranks.insert(*sample.rank);
    // The sum must fit, whatever a snapshot says.
    if ((sample.idle && !options.all_threads) || sample.time_ns <= 0 || nodes[0].total_ns > Nanos{1} << 62) continue;
    int at = 0;
    nodes[0].total_ns += sample.time_ns;
    for (FlameNode& step : PathOf(sample, options)) {
      step.name = Shortened(Printable(step.name), kMaxNameWidth);
      step.parent = at;
      step.depth = nodes[at].depth + 1;
      const auto [child, is_new] = nodes[at].children.try_emplace(step.name, nodes.size());
      at = child->second;
      if (is_new) nodes.push_back(std::move(step));
      nodes[at].total_ns += sample.time_ns;
      if (sample.rank && options.merge_ranks) nodes[at].ranks.insert(*sample.rank);
    }
    nodes[at].self_ns += sample.time_ns;
  }
}

std::string FlameTree::RanksNote(const FlameNode& node) const {
  const std::set<int>& all = nodes[0].ranks;
  if (node.ranks.empty() || node.ranks.size() == all.size()) return "";
  std::vector<int> missing;
  std::ranges::set_difference(all, node.ranks, std::back_inserter(missing));
  return absl::StrCat(FormatRanks({node.ranks.begin(), node.ranks.end()}), " / not ", FormatRanks(missing));
}

std::string FlameTree::Label(const FlameNode& node) const {
  const std::string note = RanksNote(node);
  if (note.empty()) {
    return node.depth == 1 && !node.ranks.empty() ? FormatRanks({node.ranks.begin(), node.ranks.end()}) : node.name;
  }
  return absl::StrCat(node.name, " {", note, "}");
}

}  // namespace torchbpf
