// The values that differ between ranks, in the frames that they share.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "analysis/rank_paths.h"
#include "analysis/rounds.h"
#include "rules/rules.h"

namespace torchbpf {

// Whether the last part of a path is on the rules' list of names for a rank's number and the like.
bool NamesARank(const Rules& rules, absl::string_view path);

// The paths that one line of a call names.
struct Named {
  int call = -1;
  std::vector<std::string> paths;
};

class ValueDifferences {
 public:
  ValueDifferences(const InspectionIndex& job, const RankPaths& paths, const std::optional<UnevenLoop>& rounds,
                   const Rules& rules);

  // To these two, a counter that only follows the rounds of a loop is the same on all ranks.
  // Whether something that the line names differs, if only the rank's number.
  bool AnyDiffers(const Named& line) const;
  // Whether all that it names are numbers or flags, and the same on all ranks.
  bool AllAgree(const Named& line) const;

  bool TestsRank(const std::vector<std::string>& paths) const;

  struct Ranked {
    Reason reason;
    bool named = false;  // One of the lines names it.
  };
  // The most telling first, without those that only restate the rank or one another.
  std::vector<Ranked> Best(const std::vector<Named>& lines) const;

 private:
  struct Compared {
    int call = -1;
    const Value* value = nullptr;  // As the first rank has it.
    const Frame* frame = nullptr;
    Use use = Use::kNone;  // The nearest on any rank.
    size_t ranks = 0;      // How many have it.
    bool differs = false;
    bool is_rank = true;               // By its name and by its value on each rank. That tells nothing.
    std::vector<ValueOnRanks> values;  // If it differs, and is not the rank.
    std::optional<int64_t> offset;     // From the position of a loop that the ranks are in different rounds of.
  };

  // A part of a list of values, which most ranks of a side share.
  struct Chunk {
    std::vector<std::pair<size_t, const Value*>> values;  // Each with its place in `compared_`.
    absl::InlinedVector<int, 4> ranks;
  };

  void AddChunks(const InspectionIndex& job, const Side& side, std::vector<Chunk>& chunks);
  bool IsInternal(const Compared& compared) const;
  int ScoreOf(const Compared& compared) const;

  const RankPaths& paths_;
  const Rules& rules_;
  size_t ranks_ = 0;  // How many have values at all.
  std::vector<Compared> compared_;
  absl::flat_hash_map<std::tuple<int, absl::string_view, absl::string_view>, size_t> indices_;
};

}  // namespace torchbpf
