#include "analysis/ignored.h"

#include <fnmatch.h>

#include <algorithm>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxPatterns = 256;

bool Matches(const std::string& pattern, const Thread& thread) {
  const auto fits = [](const std::string& glob, const std::string& text) {
    return fnmatch(glob.c_str(), text.c_str(), 0) == 0;
  };
  const auto in_frame = [&](const Frame& frame) {
    const std::string place = absl::StrCat(frame.file, ":", frame.line);
    return (!frame.function.empty() && fits(pattern, frame.function)) ||
           (frame.line > 0 && absl::StrContains(pattern, ':') && (fits(pattern, place) || fits("*/" + pattern, place)));
  };
  return thread.name == pattern || fits(pattern, thread.name) ||
         (thread.stack && std::ranges::any_of(*thread.stack, in_frame));
}

}  // namespace

void IgnoreWaits(const std::vector<std::string>& patterns, Inspection& inspection) {
  std::set<std::string> all(patterns.begin(), patterns.end());
  for (const Process& process : inspection.processes) {
    for (size_t i = 0; i < process.ignored.size() && all.size() < kMaxPatterns; ++i) all.insert(process.ignored[i]);
  }
  for (Thread& thread : inspection.threads) {
    if ((!thread.wait && !thread.task) ||
        std::ranges::none_of(all, [&](const std::string& pattern) { return Matches(pattern, thread); })) {
      continue;
    }
    thread.task.reset();
    if (!thread.wait) continue;
    const Resource& awaited = inspection.resources[thread.wait->resource];
    Resource ignored{.key = absl::StrCat("ignored:", thread.tid),
                     .kind = awaited.kind,
                     .what = absl::StrCat(awaited.what, " (ignored)"),
                     .parties = {{.kind = Party::Kind::kOutside}}};
    thread.wait->resource = static_cast<int>(inspection.resources.size());
    thread.wait->must_end = thread.wait->request = false;
    thread.wait->idle = true;
    inspection.resources.push_back(std::move(ignored));
  }
}

}  // namespace torchbpf
