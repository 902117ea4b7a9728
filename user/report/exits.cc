#include "report/exits.h"

#include <algorithm>
#include <csignal>

#include "absl/strings/str_format.h"
#include "analysis/analysis.h"
#include "base/endings.h"
#include "base/text.h"
#include "base/time.h"
#include "report/terminal.h"
#include "rules/advice_text.h"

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
    if (&exit - report.exits.data() == kMaxLines && !all) {
      lines.push_back(absl::StrCat("and ", report.exits.size() - kMaxLines, " more (--all-threads)"));
      break;
    }
    const double seconds = static_cast<double>(exit.unix_ms - report.exits[0].unix_ms) / kMillisecondsInASecond;
    lines.push_back(absl::StrFormat("%+8.3fs  %s %s", seconds, Who(report, exit), How(exit)));
    if (!exit.last_error.empty()) {
      lines.push_back("           The last error in its log: " + Printable(exit.last_error));
    }
  }
  return lines;
}

std::vector<std::string> ExitAdvice(const Report& report) {
  const Exit& first = report.exits[0];
  const int signal = first.ending.reason == GoneReason::kKilled ? first.ending.number : 0;
  std::vector<AdviceLine> advice;
  if (WasHung(report)) {
    advice.push_back({Advice{"died_hung"}});
  } else if (first.out_of_memory) {
    advice.push_back({Advice{"out_of_memory"}});
  } else if (signal == SIGKILL || signal == SIGTERM || signal == SIGINT || signal == SIGHUP) {
    advice.push_back({Advice{"killed_by_another_process"}});
  } else {
    advice.push_back({Advice{"see_first_error"}});
  }
  if (report.hosts.size() > 1) advice.push_back({Advice{"clocks_differ"}});
  return Worded(advice);
}

std::string BeforeTheDeaths(const Report& report) {
  const int64_t seconds =
      std::min(report.exits[0].unix_ms / kMillisecondsInASecond - report.unix_time, kLongestSpanSeconds);
  return seconds > 1 ? absl::StrCat("About ", FormatDuration(seconds * kSecond), " before that:") : "Around that time:";
}

}  // namespace torchbpf
