// Made-up timelines, of a thread that waits for no other.
#pragma once

#include <algorithm>

#include "base/time.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

struct Work {
  TimeUse use = TimeUse::kCompute;
  int milliseconds = 0;
  int line = 1;               // Of train.py.
  std::vector<Frame> inside;  // Innermost first.
  bool writes_file = false;
  std::string source;
};

inline void Spend(const Work& work, Timeline& timeline) {
  if (work.milliseconds == 0) return;
  std::vector<Frame> frames = work.inside;
  frames.push_back({.function = "train", .file = "/job/train.py", .line = work.line, .python = true});
  frames.back().source = work.source;
  const auto same = [&](const Occupation& known) {
    return known.use == work.use && *known.stack == frames && known.writes_file == work.writes_file;
  };
  timeline.order.push_back(
      static_cast<int>(std::ranges::find_if(timeline.occupations, same) - timeline.occupations.begin()));
  timeline.durations_ns.push_back(work.milliseconds * kMillisecond);
  if (timeline.order.back() < std::ssize(timeline.occupations)) return;
  const Stack stack = std::make_shared<const std::vector<Frame>>(std::move(frames));
  timeline.occupations.push_back(
      {work.use, stack, "", timeline.pid, timeline.tid, "", work.use, stack, "", work.writes_file});
}

}  // namespace torchbpf
