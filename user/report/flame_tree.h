// A profile as the tree that all its formats are written from.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "torchbpf/profile.h"

namespace torchbpf {

struct FlameOptions {
  bool merge_ranks = false;
  bool all_threads = false;
  bool python_only = false;
};

struct FlameNode {
  enum class Kind { kRoot, kUser, kPython, kNative, kAwaited };
  Kind kind = Kind::kRoot;
  std::string name;  // Printable.
  std::string function;
  std::string file;
  int line = 0;
  int parent = 0;
  int depth = 0;
  Nanos total_ns = 0;
  Nanos self_ns = 0;
  std::set<int> ranks;  // Where they are merged.
  std::map<std::string, int> children;
};

struct FlameTree {
  FlameTree(const Profile& profile, const FlameOptions& options);

  // Such as "ranks 0-5,7 / not rank 6". Empty unless ranks are merged, and some are not in the frame.
  std::string RanksNote(const FlameNode& node) const;

  // The name with that note.
  std::string Label(const FlameNode& node) const;

  std::string title;
  Nanos duration_ns = 0;
  std::vector<FlameNode> nodes;  // The first is the whole, and a parent comes before its children.
};

// One line for each stack, with its time in microseconds.
std::string RenderFolded(const FlameTree& tree);

// A gzipped profile.proto.
std::string RenderPprof(const FlameTree& tree);

// An `svg` element that holds its own style and script, for a file of its own or for a page.
std::string RenderFlameSvg(const FlameTree& tree);

}  // namespace torchbpf
