#include "report/text.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "base/files.h"
#include "base/rank_text.h"
#include "base/text.h"
#include "base/time.h"
#include "report/rows.h"
#include "report/terminal.h"
#include "torchbpf/names.h"

namespace torchbpf {
namespace {

constexpr size_t kPageWidth = 100;
constexpr size_t kLeastLabelWidth = 13;
constexpr size_t kMostLabelWidth = 40;
constexpr size_t kMaxRows = 12;
constexpr size_t kMaxCallers = 3;
constexpr size_t kMaxHardwareRows = 8;
constexpr size_t kHardwareRowsOfMany = 3;
constexpr size_t kMaxLinkRows = 3;
constexpr size_t kMaxFindings = 8;
constexpr size_t kMaxLikeGaps = 4;

enum class Style { kBold = 1, kDim = 2, kRed = 31, kYellow = 33, kCyan = 36 };

std::string Pad(const std::string& text, size_t width) {
  return text + std::string(width - std::min(width, Width(text)), ' ');
}

class Page {
 public:
  Page(const TextOptions& options, bool many_hosts) : options_(options), many_hosts_(many_hosts) {}

  std::string text() && { return std::move(text_); }

  void Line(absl::string_view line) { absl::StrAppend(&text_, line, "\n"); }
  void Paragraph(absl::string_view plain) { text_ += Wrap(Printable(plain), "  ", kPageWidth); }

  std::string Paint(Style style, absl::string_view text) const {
    return options_.colour ? absl::StrCat("\x1b[", static_cast<int>(style), "m", text, "\x1b[0m") : std::string(text);
  }

  void AddFinding(const Finding& finding) {
    const Style style = finding.kind == FindingKind::kStall ? Style::kYellow : Style::kRed;
    Line(absl::StrCat(Paint(Style::kBold, Paint(style, absl::AsciiStrToUpper(NameOf(finding.kind)))), "  ",
                      Paint(Style::kBold, Printable(finding.summary)), "  ",
                      Paint(Style::kDim, finding.proven ? "(proven)" : "(inferred)"), "\n"));
    std::vector<Row> rows = RowsOf(finding.waiters);
    AppendFolded(finding.culprits, true, rows);
    AddRows(rows, finding.activity);
    AddHistories(finding.histories);
    AddLinks(finding.broken_links);
    AddHardware(finding);
    Line("");
    for (const std::string& advice : finding.advice) Paragraph(advice);
    if (finding.timeout_in_ns) {
      Paragraph(absl::StrCat("The group's timeout ends the job in ", FormatDuration(*finding.timeout_in_ns), "."));
    }
    Line("");
  }

  void AddList(absl::string_view title, const std::vector<Entry>& entries) {
    if (entries.empty()) return;
    Line(Paint(Style::kBold, title));
    AddRows(RowsOf(entries), std::nullopt);
    Line("");
  }

  // Each host of a large job has much the same to say.
  void AddGaps(const Report& report) {
    std::set<std::string> said;
    std::map<std::string, size_t> by_code;
    for (const Gap& gap : report.gaps) {
      if (!said.insert(gap.could_hide_finding ? gap.host + gap.message : gap.message).second) continue;
      if (++by_code[gap.code] > kMaxLikeGaps && !options_.all_threads) continue;
      Paragraph(GapText(report, gap) + (gap.command.empty() ? "." : ":"));
      if (!gap.command.empty()) Line("    " + Printable(gap.command));
    }
    for (const auto& [code, count] : by_code) {
      if (count <= kMaxLikeGaps || options_.all_threads) continue;
      Paragraph(absl::StrCat("And ", count - kMaxLikeGaps, " more of the kind ", code, " (--all-threads)."));
    }
  }

 private:
  std::vector<Row> RowsOf(const std::vector<Entry>& waiters) const {
    if (!options_.all_threads) return WaiterRows(waiters);
    std::vector<Row> rows;
    AppendFolded(waiters, false, rows);
    return rows;
  }

  void AddLinks(const std::vector<BrokenLink>& links) {
    if (links.empty()) return;
    Line("\n  Sent, and never acknowledged:");
    for (size_t i = 0; i < std::min(links.size(), kMaxLinkRows); ++i) {
      const BrokenLink& link = links[i];
      Detail(link.rank ? FormatRanks({*link.rank}) : "",
             Printable(absl::StrCat(link.host, " (", link.local, ") to ", link.peer_host, " (", link.remote, ")")));
    }
    if (links.size() > kMaxLinkRows) {
      Detail("", absl::StrCat("and ", links.size() - kMaxLinkRows, " more (--format json)"));
    }
  }

  void AddRows(const std::vector<Row>& rows, std::optional<Activity> activity) {
    label_width_ = kLeastLabelWidth;
    for (const Row& row : rows) label_width_ = std::max(label_width_, std::min(Width(row.Label()), kMostLabelWidth));
    std::array<size_t, 2> shown{};  // Waiters and culprits.
    size_t left_out = 0;
    for (const Row& row : rows) {
      if (++shown.at(row.culprit ? 1 : 0) > kMaxRows && !options_.all_threads) {
        left_out += row.entries.size();
      } else {
        AddRow(row, row.culprit ? activity : std::nullopt);
      }
    }
    if (left_out > 0) {
      Line(Paint(Style::kDim, absl::StrCat("  and ", Count(left_out, "more thread"), " (--all-threads)")));
    }
  }

  // Without the probes' record there is only the pending operation, which the rows above have shown.
  void AddHistories(const std::vector<RankHistory>& histories) {
    if (std::ranges::all_of(histories, [](const RankHistory& history) { return history.operations.size() < 2; })) {
      return;
    }
    Line("\n  Last collectives:");
    for (size_t i = 0; i < std::min(histories.size(), kMaxRows); ++i) {
      std::string label = FormatRanks(histories[i].ranks);
      for (const Operation& operation : histories[i].operations) {
        Detail(std::exchange(label, ""), Printable(OperationName(operation) + OperationDetails(operation)));
      }
    }
  }

  // What an operator would drain comes first.
  void AddHardware(const Finding& finding) {
    std::vector<const Entry*> users;
    std::set<int> pids;
    for (const std::vector<Entry>* entries : {&finding.culprits, &finding.waiters}) {
      for (const Entry& entry : *entries) {
        if (!entry.gpu.empty() && pids.insert(entry.pid).second) users.push_back(&entry);
      }
    }
    std::stable_partition(users.begin(), users.end(), [&](const Entry* entry) {
      return std::ranges::binary_search(finding.unfinished_ranks, entry->rank.value_or(-1));
    });
    if (users.empty() && finding.host_events.empty()) return;
    Line("\n  Hardware:");
    const size_t shown = users.size() <= kMaxHardwareRows ? users.size() : kHardwareRowsOfMany;
    for (size_t i = 0; i < shown; ++i) {
      const Entry& user = *users[i];
      Detail(user.rank ? FormatRanks({*user.rank}) : absl::StrCat("pid ", user.host_pid),
             Printable(absl::StrCat(user.host, ", ", user.gpu)));
    }
    if (users.size() > shown) Detail("", absl::StrCat("and ", users.size() - shown, " more (--format json)"));
    for (size_t i = 0; i < std::min(finding.host_events.size(), kMaxHardwareRows); ++i) {
      Detail(Printable(finding.host_events[i].host), Printable(finding.host_events[i].text));
    }
  }

  std::string Place(const Frame& frame) const {
    const std::string code = !frame.source.empty()    ? frame.source
                             : frame.function.empty() ? ""
                                                      : "in " + frame.function;
    return absl::StrCat(Paint(Style::kCyan, Where(frame)), "  ", Printable(code));
  }

  void Detail(const std::string& verb, absl::string_view text) {
    Line(absl::StrCat("    ", Paint(Style::kDim, Pad(verb, label_width_ - 2)), "  ", text));
  }

  void AddRow(const Row& row, std::optional<Activity> activity) {
    const Entry& entry = row.first();
    const std::string place = entry.gone       ? Printable(entry.state)
                              : entry.location ? Place(Telling(entry))
                                               : "(no stack)";
    Line(absl::StrCat("  ", Pad(row.Label(), label_width_), "  ", place,
                      row.culprit ? Paint(Style::kRed, "    <- start here") : ""));
    if (row.culprit && !options_.stacks) AddCallers(entry);
    const bool many = row.entries.size() > 1;
    const bool contained = entry.local_pid != 0 && entry.local_pid != entry.host_pid;
    if (row.culprit && entry.pid != 0 && (many_hosts_ || contained)) {
      const bool one_process = std::ranges::count(row.entries, entry.pid, &Entry::pid) == std::ssize(row.entries);
      Detail("on", Whereabouts(entry) + (one_process ? "" : ", and others (--format json)"));
    }
    if (entry.gone) return;
    const Nanos waited = std::ranges::min(row.entries, {}, &Entry::waited_ns)->waited_ns;
    const std::string age =
        waited >= kSecond ? Paint(Style::kDim, absl::StrCat(", for at least ", FormatDuration(waited))) : "";
    if (!entry.task.empty() && entry.wait_kind != "collective") {
      Detail(many ? "are in" : "is in", Printable(entry.task));
    }
    if (entry.wait_kind.empty()) {
      Detail(many ? "are" : "is", entry.state + age);
    } else {
      Detail(many ? "wait for" : "waits for", Printable(entry.waits_for) + (row.varied ? ", or the like" : age));
      if (!entry.released_by.empty() && !row.varied) Detail(many ? "need" : "needs", Printable(entry.released_by));
    }
    if (activity.value_or(Activity::kIdle) != Activity::kIdle) {
      Detail("activity", activity == Activity::kIo ? "doing I/O" : "computing");
    }
    if (!options_.stacks || !entry.stack) return;
    for (const Frame& frame : *entry.stack) {
      const std::string line =
          absl::StrCat(frame.function.empty() ? "?" : Printable(frame.function), "  ", Where(frame));
      Detail("", frame.user ? line : Paint(Style::kDim, line));
    }
  }

  void AddCallers(const Entry& entry) {
    if (!entry.stack || !entry.location) return;
    size_t shown = 0;
    const Frame* last = &*entry.location;
    for (auto frame = std::ranges::find(*entry.stack, *last); frame != entry.stack->end() && shown < kMaxCallers;
         ++frame) {
      // Further out lies the parent's stack, which a fork has copied.
      if (frame->python && frame->function == "_bootstrap") break;
      if (!frame->user || frame->line == 0 || (frame->line == last->line && frame->file == last->file)) continue;
      Detail(shown++ == 0 ? "called from" : "", Place(*frame));
      last = &*frame;
    }
  }

  const TextOptions& options_;
  bool many_hosts_;
  std::string text_;
  size_t label_width_ = kLeastLabelWidth;
};

std::string JobSize(const Report& report) {
  return absl::StrCat(Count(report.thread_count, "thread"), " in ", Count(report.process_count, "process"),
                      report.hosts.size() > 1 ? " on " + Count(report.hosts.size(), "host") : "");
}

}  // namespace

std::string RenderText(const Report& report, const TextOptions& options) {
  Page page(options, report.hosts.size() > 1);
  if (report.job) page.Line(Printable(absl::StrCat("In ", JobName(*report.job), ":")) + "\n");
  const size_t shown = options.all_threads ? report.findings.size() : std::min(report.findings.size(), kMaxFindings);
  for (size_t i = 0; i < shown; ++i) page.AddFinding(report.findings[i]);
  if (shown < report.findings.size()) {
    page.Line(absl::StrCat("And ", Count(report.findings.size() - shown, "more finding"), " (--all-threads).\n"));
  }
  const std::string threshold = FormatDuration(report.threshold_ns);
  if (report.findings.empty()) {
    const bool blind = std::ranges::any_of(report.gaps, &Gap::could_hide_finding);
    page.Line(absl::StrCat(page.Paint(Style::kBold, blind ? "No hang found, but one could be hidden" : "No hang found"),
                           " among ", JobSize(report), " (threshold ", threshold, ").\n"));
  }
  page.AddList(absl::StrCat("Blocked for over ", threshold, ", but part of no finding:"), report.blocked);
  if (options.all_threads) {
    page.AddList("Idle:", report.idle);
    page.AddList("Other threads:", report.active);
  } else if (!report.idle.empty()) {
    page.Line(page.Paint(Style::kDim,
                         absl::StrCat("  ", Count(report.idle.size(), "idle thread"), " hidden (--all-threads).")));
  }
  page.AddGaps(report);
  return absl::StrCat(absl::StripTrailingAsciiWhitespace(std::move(page).text()), "\n");
}

std::string JobName(const JobLabels& job) {
  return absl::StrCat("job ", job.id, job.user.empty() ? "" : " of ", job.user,
                      job.slurm_job.empty() ? "" : ", Slurm job ", job.slurm_job, job.pod.empty() ? "" : ", pod ",
                      job.pod);
}

std::string RenderProbes(const std::vector<ProbeStatus>& probes) {
  std::vector<std::string> parts;
  for (const ProbeStatus& probe : probes) {
    if (probe.state == "off" && probe.hits == 0) continue;
    parts.push_back(absl::StrCat(probe.name, " ", Count(probe.hits, "hit"),
                                 probe.state == "off_budget"    ? ", off: over budget"
                                 : probe.state == "unavailable" ? ", unavailable"
                                                                : ""));
  }
  return absl::StrJoin(parts, "; ");
}

std::string RenderStatus(const Report& report) {
  std::string status = absl::StrCat(report.findings.empty() ? "no hang" : Count(report.findings.size(), "finding"),
                                    " | ", JobSize(report));
  if (!report.blocked.empty()) absl::StrAppend(&status, ", ", report.blocked.size(), " blocked");
  const auto hidden = std::ranges::count_if(report.gaps, &Gap::could_hide_finding);
  if (hidden > 0) absl::StrAppend(&status, " | ", Count(hidden, "blind spot"));
  for (const ProbeStatus& probe : report.probes) {
    if (probe.state == "off_budget" || probe.state == "unavailable") {
      absl::StrAppend(&status, " | ", probe.name, " off");
    }
  }
  return status;
}

}  // namespace torchbpf
