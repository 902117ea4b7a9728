#include "report/exits.h"

#include <algorithm>
#include <csignal>

#include "absl/strings/str_format.h"
#include "analysis/analysis.h"
#include "base/endings.h"
#include "base/text.h"
#include "base/time.h"
#include "report/terminal.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxLines = 10;
constexpr int64_t kMillisecondsInASecond = kSecond / kMillisecond;
constexpr int64_t kLongestSpanSeconds = 1'000'000'000;

std::string Who(const Report& report, const Exit& exit) {
  return Printable(absl::StrCat(exit.rank ? absl::StrCat("rank ", *exit.rank) : absl::StrCat("pid ", exit.pid),
                                exit.rank || exit.name.empty() ? "" : " (" + exit.name + ")",
                                report.hosts.size() > 1 ? " on " + exit.host : ""));
}

std::string How(const Exit& exit) {
  return DescribeEnding(exit.ending) + (exit.out_of_memory ? ", out of memory" : "");
}

}  // namespace

std::string FirstDeath(const Report& report) {
  return absl::StrCat(Who(report, report.exits[0]), " died first: it ", How(report.exits[0]));
}

std::vector<std::string> ExitLines(const Report& report, bool all) {
  std::vector<std::string> lines;
  for (const Exit& exit : report.exits) {
    if (lines.size() == kMaxLines && !all) {
      lines.push_back(absl::StrCat("and ", report.exits.size() - kMaxLines, " more (--all-threads)"));
      break;
    }
    const double seconds = static_cast<double>(exit.unix_ms - report.exits[0].unix_ms) / kMillisecondsInASecond;
    lines.push_back(absl::StrFormat("%+8.3fs  %s %s", seconds, Who(report, exit), How(exit)));
  }
  return lines;
}

std::vector<std::string> ExitAdvice(const Report& report) {
  const Exit& first = report.exits[0];
  const int signal = first.ending.reason == GoneReason::kKilled ? first.ending.number : 0;
  std::vector<std::string> advice;
  if (WasHung(report)) {
    advice.emplace_back("The job had hung, and was not seen to recover. Start from the finding below.");
  } else if (first.out_of_memory) {
    advice.emplace_back("The host or the job's cgroup ran out of memory. Give the job more, or have it use less.");
  } else if (signal == SIGKILL || signal == SIGTERM || signal == SIGINT || signal == SIGHUP) {
    advice.emplace_back("Another process sends that signal, such as a scheduler, a launcher or a user's shell.");
  } else {
    advice.emplace_back("Look for its error in its own output. Later ones may only have followed from it.");
  }
  if (report.hosts.size() > 1) advice.emplace_back("The order between hosts is only as good as their clocks.");
  return advice;
}

std::string BeforeTheDeaths(const Report& report) {
  const int64_t seconds =
      std::min(report.exits[0].unix_ms / kMillisecondsInASecond - report.unix_time, kLongestSpanSeconds);
  return seconds > 1 ? absl::StrCat("About ", FormatDuration(seconds * kSecond), " before that:") : "Around that time:";
}

}  // namespace torchbpf
