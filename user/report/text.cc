#include "report/text.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "analysis/analysis.h"
#include "base/files.h"
#include "base/rank_text.h"
#include "base/text.h"
#include "base/time.h"
#include "base/version.h"
#include "report/exits.h"
#include "report/pace_rows.h"
#include "report/terminal.h"
#include "rules/advice_text.h"
#include "rules/user_code.h"
#include "torchbpf/names.h"

namespace torchbpf {
namespace {

constexpr size_t kPageWidth = 100;
constexpr size_t kLeastLabelWidth = 13;
constexpr size_t kMostLabelWidth = 40;
constexpr size_t kMaxRows = 12;
constexpr size_t kMaxCallers = 3;
constexpr size_t kMaxStackFrames = 16;
constexpr size_t kMaxHardwareRows = 8;
constexpr size_t kHardwareRowsOfMany = 3;
constexpr size_t kMaxLinkRows = 3;
constexpr size_t kMaxFindings = 8;
constexpr size_t kMaxLikeGaps = 4;

enum class Style { kBold = 1, kDim = 2, kRed = 31, kYellow = 33, kCyan = 36 };

std::string Pad(const std::string& text, size_t width) {
  return text + std::string(width - std::min(width, Width(text)), ' ');
}

std::string JobSize(const Report& report) {
  return absl::StrCat(Count(report.thread_count, "thread"), " in ", Count(report.process_count, "process"),
                      report.hosts.size() > 1 ? " on " + Count(report.hosts.size(), "host") : "");
}

class Page {
 public:
  Page(const TextOptions& options, bool many_hosts) : options_(options), many_hosts_(many_hosts) {}

  std::string text() && { return absl::StrCat(absl::StripTrailingAsciiWhitespace(text_), "\n"); }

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
    if (!finding.related.empty()) {
      Line(Paint(Style::kDim, "\n  Also named above:"));
      AddRows(RowsOf(finding.related), std::nullopt);
    }
    if (!finding.why.empty()) Line("\n  Why:");
    for (const Reason& reason : finding.why) {
      text_ += Wrap(Printable(reason.text) + ".", "      ", kPageWidth).replace(4, 1, "-");
    }
    AddBeliefs(finding.beliefs);
    AddHistories(finding.histories);
    AddLinks(finding.broken_links);
    AddHardware(finding);
    Line("");
    for (const std::string& advice : Worded(finding.advice)) Paragraph(advice);
    if (finding.timeout_in_ns) {
      Paragraph(absl::StrCat("The group's timeout ends the job in ", FormatDuration(*finding.timeout_in_ns), "."));
    }
    Line("");
  }

  void AddSlowness(const Finding& finding) {
    Line(absl::StrCat(Paint(Style::kBold, Paint(Style::kYellow, "SLOW")), "  ",
                      Paint(Style::kBold, Printable(finding.summary)), "\n"));
    std::vector<ChainRow> chain = ChainOf(finding);
    std::array<size_t, 2> shown{};  // Waiters and culprits.
    std::erase_if(chain, [&](const ChainRow& link) {
      return ++shown.at(link.row.culprit ? 1 : 0) > kMaxRows / 2 && !options_.all_threads;
    });
    size_t what_width = 0;
    label_width_ = 2;
    for (const auto& [row, label, what] : chain) {
      label_width_ = std::max(label_width_, Width(label));
      what_width = std::max(what_width, Width(what));
    }
    for (const auto& [row, label, what] : chain) {
      const Entry& entry = row.first();
      Line(absl::StrCat("  ", Pad(label, label_width_), "  ", Pad(what, what_width), "  ",
                        entry.location ? Place(Telling(entry)) : "(no stack)",
                        row.culprit ? Paint(Style::kRed, "    <- start here") : ""));
      if (row.culprit && entry.inside) Detail("", Pad("", what_width) + "  inside " + InLibrary(*entry.inside));
      if (row.culprit && many_hosts_) {
        Detail("", absl::StrCat("on ", Whereabouts(entry), row.entries.size() > 1 ? ", and others" : ""));
      }
      if (options_.stacks && entry.stack) AddWholeStack(entry);
    }
    if (const size_t more = shown[0] + shown[1] - chain.size(); more > 0) {
      Line(Paint(Style::kDim, absl::StrCat("  and ", Count(more, "more row"), " (--all-threads)")));
    }
    Line("");
    for (const std::string& advice : Worded(finding.advice)) Paragraph(advice);
    Line("");
  }

  void AddPace(const Report& report, const Pace& pace) {
    for (const Finding& finding : report.findings) {
      finding.kind == FindingKind::kSlow ? AddSlowness(finding) : AddFinding(finding);
    }
    if (report.findings.empty()) Line(Paint(Style::kBold, PaceHeadline(report)) + "\n");
    const auto table = PaceTable(pace, options_.all_threads ? pace.ranks.size() : kMaxRows);
    size_t first_width = 0;
    for (const std::vector<std::string>& row : table) first_width = std::max(first_width, Width(row[0]));
    for (const std::vector<std::string>& row : table) {
      std::string line = "  " + Pad(row[0], first_width);
      for (size_t i = 1; i < row.size(); ++i) {
        const size_t width = std::max<size_t>(table[0][i].size(), 4);
        absl::StrAppend(&line, "  ", Pad("", width - std::min(width, row[i].size())), row[i]);
      }
      Line(&row == table.data() ? Paint(Style::kDim, line) : line);
    }
    Line("");
  }

  void AddVersion(const Report& report) {
    if (!options_.version) return;
    absl::StripTrailingAsciiWhitespace(&text_);
    Line("\n\n" + Paint(Style::kDim, "  " + VersionLine(report)));
  }

  void AddExits(const Report& report) {
    Line(absl::StrCat(Paint(Style::kBold, Paint(Style::kRed, WasHung(report) ? "DIED HUNG" : "DIED")), "  ",
                      Paint(Style::kBold, FirstDeath(report)), "\n"));
    for (const std::string& line : ExitLines(report, options_.all_threads)) Line("  " + line);
    Line("");
    for (const std::string& advice : ExitAdvice(report)) Paragraph(advice);
    Line(absl::StrCat("\n", BeforeTheDeaths(report), "\n"));
  }

  void AddMainThreads(const Report& report) {
    std::vector<Entry> mains = report.progress.threads;
    std::erase_if(mains, [](const Entry& entry) { return entry.tid != entry.pid; });
    Line(Paint(Style::kBold, "MOVING  The job's main work went on") + "\n");
    AddRows(RowsOf(mains), std::nullopt);
    Line("\nBeside it, in the background:\n");
  }

  void AddProgress(const Report& report) {
    const Progress& progress = report.progress;
    const std::string state = absl::AsciiStrToUpper(NameOf(progress.state));
    const bool still = progress.state == ProgressState::kStill;
    Line(absl::StrCat(Paint(Style::kBold, still ? Paint(Style::kYellow, state) : state), "  ",
                      Paint(Style::kBold, Headline(report)), "  ",
                      Paint(Style::kDim, absl::StrCat("(", JobSize(report), "; threshold ",
                                                      FormatDuration(report.threshold_ns), ")")),
                      "\n"));
    std::vector<Row> rows;
    AppendFolded(progress.threads, false, rows);
    python_stacks_ = true;
    AddRows(rows, std::nullopt);
    python_stacks_ = false;
    Line("");
    for (const std::string& advice : Worded(progress.advice)) Paragraph(advice);
    if (!progress.advice.empty()) Line("");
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
      if (++by_code[gap.code.name()] > kMaxLikeGaps && !options_.all_threads) continue;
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

  // Of many that were told the same but for their ranks, the first few stand for all.
  void AddBeliefs(const std::vector<BeliefRow>& rows) {
    constexpr size_t kMaxAlike = 4;
    if (rows.empty()) return;
    Line("\n  What each believes:");
    std::map<std::tuple<int, std::string, std::string>, size_t> alike;
    size_t shown = 0;
    for (const auto& [label, pid, host, belief, address] : rows) {
      label_width_ = std::max(label_width_, std::min(Width(label) + 2, kMostLabelWidth));
    }
    for (const auto& [label, pid, host, belief, address] : rows) {
      if (!options_.all_threads && (++alike[{belief.size, address, belief.id}] > kMaxAlike || shown == kMaxRows)) {
        continue;
      }
      ++shown;
      Detail(Printable(label),
             Printable(
                 absl::StrCat(belief.rank ? absl::StrCat(belief.agent ? "node " : "rank ", *belief.rank) : "one node",
                              " of ", belief.size, ", at ", address, belief.unconnected ? " (not connected)" : "",
                              belief.id.empty() ? "" : ", with the id " + belief.id)));
    }
    if (shown < rows.size()) Detail("", absl::StrCat("and ", rows.size() - shown, " more (--all-threads)"));
  }

  void AddLinks(const std::vector<BrokenLink>& links) {
    if (links.empty()) return;
    Line("\n  Sent, and never received:");
    for (size_t i = 0; i < std::min(links.size(), kMaxLinkRows); ++i) {
      const BrokenLink& link = links[i];
      const auto end = [](const std::string& host, const std::string& address) {
        return address.empty() ? host : absl::StrCat(host, " (", address, ")");
      };
      Detail(link.rank ? FormatRanks({*link.rank}) : "",
             Printable(absl::StrCat(end(link.host, link.local), " to ",
                                    link.peer_rank ? FormatRanks({*link.peer_rank}) + " on " : "",
                                    end(link.peer_host, link.remote))));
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
      const bool main = python_stacks_ && row.first().tid == row.first().pid;
      if (++shown.at(row.culprit ? 1 : 0) > kMaxRows && !options_.all_threads && !main) {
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
    for (const RankHistory& history : histories) {
      label_width_ = std::max(label_width_, std::min(Width(FormatRanks(history.ranks)) + 2, kMostLabelWidth));
    }
    for (size_t i = 0; i < std::min(histories.size(), kMaxRows); ++i) {
      std::string label = FormatRanks(histories[i].ranks);
      for (const Operation& operation : histories[i].operations) {
        Detail(std::exchange(label, ""),
               Printable(absl::StrCat(OperationName(operation), OperationDetails(operation),
                                      operation.site.empty() ? "" : " from ", operation.site)));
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
    std::ranges::stable_sort(users, {}, [&](const Entry* entry) {
      return std::tuple(std::ranges::count(finding.suspect_gpus, entry->rank, &SuspectGpu::rank) == 0,
                        !std::ranges::binary_search(finding.unfinished_ranks, entry->rank.value_or(-1)), entry->rank);
    });
    if (!finding.suspect_gpus.empty()) users.resize(std::min(users.size(), finding.suspect_gpus.size()));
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
    return absl::StrCat(Paint(Style::kCyan, Where(frame)), "  ", Printable(code),
                        frame.source_changed ? Paint(Style::kDim, absl::StrCat(" ", kSourceChanged)) : "");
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
                      row.culprit && entry.start_here ? Paint(Style::kRed, "    <- start here") : ""));
    if (entry.inside && !options_.stacks && !python_stacks_) Detail("inside", InLibrary(*entry.inside));
    if (row.culprit && !options_.stacks) AddCallers(entry);
    const bool many = row.entries.size() > 1;
    const bool contained = entry.local_pid != 0 && entry.local_pid != entry.host_pid;
    if (row.culprit && entry.host_pid != 0 && (many_hosts_ || contained)) {
      const bool one_process = std::ranges::count(row.entries, entry.pid, &Entry::pid) == std::ssize(row.entries);
      Detail("on", Whereabouts(entry) + (one_process ? "" : ", and others (--format json)"));
    }
    if (entry.gone) return;
    const Nanos waited = std::ranges::min(row.entries, {}, &Entry::waited_ns)->waited_ns;
    const std::string age =
        waited >= kSecond ? Paint(Style::kDim, absl::StrCat(", for at least ", FormatDuration(waited))) : "";
    if (!entry.task.empty() && entry.wait_kind != WaitKind::kCollective) {
      Detail(many ? "are in" : "is in", Printable(entry.task));
    }
    if (entry.wait_kind.empty() && entry.state != kUnknownState) {
      const Nanos quiet = std::ranges::min(row.entries, {}, &Entry::quiet_ns)->quiet_ns;
      const bool spins = python_stacks_ && age.empty() && quiet >= kSecond;
      Detail(many ? "are" : "is",
             entry.state + (spins ? ", with no sign of progress for at least " + FormatDuration(quiet) : age));
    } else if (!entry.wait_kind.empty()) {
      Detail(many ? "wait for" : "waits for", Printable(entry.waits_for) + (row.varied ? ", or the like" : age));
      if (!entry.released_by.empty() && !row.varied) Detail(many ? "need" : "needs", Printable(entry.released_by));
    }
    if (activity.value_or(Activity::kIdle) != Activity::kIdle) {
      Detail("activity", activity == Activity::kIo ? "doing I/O" : "computing");
    }
    AddLocals(entry);
    if (!entry.stack) return;
    if (!options_.stacks) return python_stacks_ ? AddPythonStack(entry) : void();
    AddWholeStack(entry);
  }

  void AddLocals(const Entry& entry) {
    std::string verb = "locals";
    for (const auto& [frame, variables] : entry.locals) {
      Detail(std::exchange(verb, ""), absl::StrCat(Printable(frame.function), "  ", Where(frame)));
      for (const auto& [name, value] : variables) Detail("", Printable(absl::StrCat("  ", name, " = ", value)));
    }
  }

  void AddWholeStack(const Entry& entry) {
    for (const Frame& frame : *entry.stack) {
      const std::string line =
          absl::StrCat(frame.function.empty() ? "?" : Printable(frame.function), "  ", Where(frame));
      Detail("", frame.user ? line : Paint(Style::kDim, line));
    }
  }

  static std::string InLibrary(const Frame& frame) {
    const absl::string_view package = Dirname(frame.package);
    return Printable(
        absl::StrCat(frame.function, "  ",
                     package.empty() ? Basename(frame.file) : absl::string_view(frame.file).substr(package.size() + 1),
                     ":", frame.line));
  }

  // With no finding, the stacks are all that there is to go by. Of a deep one, the middle is left out.
  void AddPythonStack(const Entry& entry) {
    std::vector<const Frame*> frames;
    for (auto frame = entry.stack->begin(); frame != entry.stack->end() && !StartsProcess(*frame); ++frame) {
      if ((frame->python || frame->user) && !absl::StartsWith(frame->function, "_bootstrap")) frames.push_back(&*frame);
    }
    if (frames.size() < 2) return;
    for (size_t i = 0; i < frames.size(); ++i) {
      if (i == kMaxStackFrames / 2 && frames.size() > kMaxStackFrames + 1) {
        Detail("", Paint(Style::kDim, absl::StrCat("and ", frames.size() - kMaxStackFrames, " more (--stacks)")));
        i += frames.size() - kMaxStackFrames;
      }
      const Frame& frame = *frames[i];
      Detail(i == 0 ? "stack" : "", frame.user ? absl::StrCat(Printable(frame.function), "  ", Where(frame))
                                               : Paint(Style::kDim, InLibrary(frame)));
    }
  }

  void AddCallers(const Entry& entry) {
    if (!entry.stack || !entry.location) return;
    size_t shown = 0;
    const Frame* last = &*entry.location;
    for (auto frame = std::ranges::find(*entry.stack, *last); frame != entry.stack->end() && shown < kMaxCallers;
         ++frame) {
      if (!frame->user || frame->line == 0 || (frame->line == last->line && frame->file == last->file)) continue;
      Detail(shown++ == 0 ? "called from" : "", Place(*frame));
      last = &*frame;
    }
  }

  const TextOptions& options_;
  bool many_hosts_;
  bool python_stacks_ = false;
  std::string text_;
  size_t label_width_ = kLeastLabelWidth;
};

}  // namespace

std::string RenderText(const Report& report, const TextOptions& options) {
  Page page(options, report.hosts.size() > 1);
  if (report.pace) {
    page.AddPace(report, *report.pace);
    page.AddGaps(report);
    page.AddVersion(report);
    return std::move(page).text();
  }
  if (report.job) page.Line(Printable(absl::StrCat("In ", JobName(*report.job), ":")) + "\n");
  if (!report.exits.empty()) page.AddExits(report);
  if (!report.exits.empty() && !report.findings.empty() && !WasHung(report)) page.AddMainThreads(report);
  const size_t shown = options.all_threads ? report.findings.size() : std::min(report.findings.size(), kMaxFindings);
  for (size_t i = 0; i < shown; ++i) page.AddFinding(report.findings[i]);
  if (shown < report.findings.size()) {
    page.Line(absl::StrCat("And ", Count(report.findings.size() - shown, "more finding"), " (--all-threads).\n"));
  }
  const std::string threshold = FormatDuration(report.threshold_ns);
  if (report.findings.empty()) page.AddProgress(report);
  std::set<int> listed;
  for (const Entry& entry : report.findings.empty() ? report.progress.threads : std::vector<Entry>()) {
    listed.insert(entry.tid);
  }
  for (const Finding& finding : report.findings) {
    for (const Entry& entry : finding.related) listed.insert(entry.tid);
  }
  const auto unlisted = [&](std::vector<Entry> entries) {
    std::erase_if(entries, [&](const Entry& entry) { return listed.contains(entry.tid); });
    return entries;
  };
  page.AddList(absl::StrCat("Blocked for over ", threshold, ", but part of no finding:"), unlisted(report.blocked));
  const std::vector<Entry> idle = unlisted(report.idle);
  if (options.all_threads) {
    page.AddList("Idle:", idle);
    page.AddList("Other threads:", unlisted(report.active));
  } else if (!idle.empty()) {
    page.Line(
        page.Paint(Style::kDim, absl::StrCat("  ", Count(idle.size(), "idle thread"), " hidden (--all-threads).")));
  }
  page.AddGaps(report);
  page.AddVersion(report);
  return std::move(page).text();
}

std::string VersionLine(const Report& report) {
  const bool other = !report.captured_by.empty() && report.captured_by != Version();
  return absl::StrCat("torchbpf ", Version(), other ? ", on a snapshot by " + Printable(report.captured_by) : "");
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
  std::string status =
      absl::StrCat(report.findings.empty() ? NameOf(report.progress.state) : Count(report.findings.size(), "finding"),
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
