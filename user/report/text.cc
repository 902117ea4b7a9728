#include "report/text.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "analysis/analysis.h"
#include "base/id_set.h"
#include "base/rank_text.h"
#include "base/sort_by_key.h"
#include "base/text.h"
#include "base/time.h"
#include "base/version.h"
#include "report/exits.h"
#include "report/outline.h"
#include "report/pace_rows.h"
#include "report/page.h"
#include "report/slow_text.h"
#include "report/terminal.h"
#include "rules/advice_text.h"
#include "torchbpf/names.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxHardwareRows = 8;
constexpr size_t kHardwareRowsOfMany = 3;
constexpr size_t kMaxLinkRows = 3;
constexpr size_t kMaxIdleRows = 4;
constexpr size_t kMaxFindings = 8;
constexpr size_t kMaxLikeGaps = 4;

// The tids that have had a row, although they are part of no finding.
using Shown = absl::flat_hash_set<int>;

std::string JobSize(const Report& report) {
  return absl::StrCat(Count(report.thread_count, "thread"), " in ", Count(report.process_count, "process"),
                      report.hosts.size() > 1 ? " on " + Count(report.hosts.size(), "host") : "");
}

// Nothing is then cut down to a line.
bool ShowsAll(const Page& page) { return page.options().all_threads || page.options().stacks; }

void NoteAsShown(const Outline& outline, Shown& shown) {
  for (const std::vector<Entry>* entries : {&outline.in_full, &outline.in_brief}) {
    for (const Entry& entry : *entries) shown.insert(entry.tid);
  }
}

std::vector<Row> RowsOf(const std::vector<Entry>& waiters, const Page& page) {
  if (!page.options().all_threads) return WaiterRows(waiters);
  std::vector<Row> rows;
  AppendFolded(waiters, false, rows);
  return rows;
}

void AddOutline(const std::string& title, const Outline& outline, Page& page) {
  if (outline.in_full.empty() && outline.in_brief.empty()) return;
  page.Line(title);
  if (!outline.in_full.empty()) page.AddRows(RowsOf(outline.in_full, page), Page::Purpose::kFinding);
  page.AddInBrief(outline.in_brief, kMaxRows);
}

// Of many that were told the same but for their ranks, the first few stand for all.
void AddBeliefs(const std::vector<BeliefRow>& rows, Page& page) {
  constexpr size_t kMaxAlike = 4;
  if (rows.empty()) return;
  page.Line("\n  What each believes:");
  std::map<std::tuple<int, std::string, std::string>, size_t> alike;
  size_t shown = 0;
  for (const auto& [label, pid, host, belief, address] : rows) {
    page.FitLabel(Width(label) + 2);
  }
  for (const auto& [label, pid, host, belief, address] : rows) {
    if (!page.options().all_threads && (++alike[{belief.size, address, belief.id}] > kMaxAlike || shown == kMaxRows)) {
      continue;
    }
    ++shown;
    page.Detail(
        Printable(label),
        Printable(absl::StrCat(belief.rank ? absl::StrCat(belief.agent ? "node " : "rank ", *belief.rank) : "one node",
                               " of ", belief.size, ", at ", address, belief.unconnected ? " (not connected)" : "",
                               belief.id.empty() ? "" : ", with the id " + belief.id)));
  }
  if (shown < rows.size()) page.Detail("", absl::StrCat("and ", rows.size() - shown, " more (--all-threads)"));
}

// Without the probes' record there is only the pending operation, which the rows above have shown.
void AddHistories(const std::vector<RankHistory>& histories, Page& page) {
  if (std::ranges::all_of(histories, [](const RankHistory& history) { return history.operations.size() < 2; })) {
    return;
  }
  page.Line("\n  Last collectives:");
  for (const RankHistory& history : histories) {
    page.FitLabel(Width(FormatRanks(history.ranks)) + 2);
  }
  for (size_t i = 0; i < std::min(histories.size(), kMaxRows); ++i) {
    std::string label = FormatRanks(histories[i].ranks);
    for (const Operation& operation : histories[i].operations) {
      page.Detail(std::exchange(label, ""),
                  Printable(absl::StrCat(OperationName(operation), OperationDetails(operation),
                                         operation.site.empty() ? "" : " from ", operation.site)));
    }
  }
}

void AddLinks(const std::vector<BrokenLink>& links, Page& page) {
  if (links.empty()) return;
  page.Line("\n  Sent, and never received:");
  for (size_t i = 0; i < std::min(links.size(), kMaxLinkRows); ++i) {
    const BrokenLink& link = links[i];
    const auto end = [](const std::string& host, const std::string& address) {
      return address.empty() ? host : absl::StrCat(host, " (", address, ")");
    };
    page.Detail(link.rank ? FormatRanks({*link.rank}) : "",
                Printable(absl::StrCat(end(link.host, link.local), " to ",
                                       link.peer_rank ? FormatRanks({*link.peer_rank}) + " on " : "",
                                       end(link.peer_host, link.remote))));
  }
  if (links.size() > kMaxLinkRows) {
    page.Detail("", absl::StrCat("and ", links.size() - kMaxLinkRows, " more (--format json)"));
  }
}

// What an operator would drain comes first.
void AddHardware(const Finding& finding, Page& page) {
  std::vector<const Entry*> users;
  IdSet listed;
  for (const std::vector<Entry>* entries : {&finding.culprits, &finding.waiters}) {
    for (const Entry& entry : *entries) {
      if (!entry.gpu.empty() && listed.Add(entry.pid)) users.push_back(&entry);
    }
  }
  // Of many, only the first few are shown.
  std::set<int> blamed;
  for (size_t i = 0; users.size() > kMaxHardwareRows && i < finding.culprits.size(); ++i) {
    blamed.insert(finding.culprits[i].pid);
  }
  SortByKey(users, [&](const Entry* entry) {
    return std::tuple(std::ranges::count(finding.suspect_gpus, entry->rank, &SuspectGpu::rank) == 0,
                      !std::ranges::binary_search(finding.unfinished_ranks, entry->rank.value_or(-1)),
                      !blamed.contains(entry->pid), entry->rank);
  });
  if (!finding.suspect_gpus.empty()) users.resize(std::min(users.size(), finding.suspect_gpus.size()));
  if (users.empty() && finding.host_events.empty()) return;
  page.Line("\n  Hardware:");
  const size_t shown = users.size() <= kMaxHardwareRows ? users.size() : kHardwareRowsOfMany;
  for (size_t i = 0; i < shown; ++i) {
    const Entry& user = *users[i];
    page.Detail(user.rank ? FormatRanks({*user.rank}) : absl::StrCat("pid ", user.host_pid),
                Printable(absl::StrCat(user.host, ", ", user.gpu)));
  }
  if (users.size() > shown) page.Detail("", absl::StrCat("and ", users.size() - shown, " more (--format json)"));
  for (size_t i = 0; i < std::min(finding.host_events.size(), kMaxHardwareRows); ++i) {
    page.Detail(Printable(finding.host_events[i].host), Printable(finding.host_events[i].text));
  }
}

void AddFinding(const Finding& finding, Page& page, Shown& shown) {
  const Style style = finding.kind == FindingKind::kStall ? Style::kYellow : Style::kRed;
  page.Line(absl::StrCat(page.Paint(Style::kBold, page.Paint(style, absl::AsciiStrToUpper(NameOf(finding.kind)))), "  ",
                         page.Paint(Style::kBold, Printable(finding.summary)), "  ",
                         page.Paint(Style::kDim, finding.proven ? "(proven)" : "(inferred)"), "\n"));
  FindingOutline outline = ShowsAll(page) ? FindingOutline{{finding.waiters}, {finding.related}} : OutlineOf(finding);
  std::vector<Row> rows = RowsOf(outline.waiters.in_full, page);
  AppendFolded(finding.culprits, true, rows);
  page.AddRows(rows, Page::Purpose::kFinding, finding.activity);
  AddOutline(page.Paint(Style::kDim, "\n  Also named above:"), outline.related, page);
  NoteAsShown(outline.related, shown);
  AddOutline(page.Paint(Style::kDim, "\n  Also held up:"), {.in_brief = std::move(outline.waiters.in_brief)}, page);
  if (!finding.why.empty()) page.Line("\n  Why:");
  for (const Reason& reason : finding.why) page.Bullet(reason.text + ".");
  AddBeliefs(finding.beliefs, page);
  AddHistories(finding.histories, page);
  AddLinks(finding.broken_links, page);
  AddHardware(finding, page);
  page.Line("");
  for (const std::string& advice : Worded(finding.advice)) page.Paragraph(advice);
  if (finding.timeout_in_ns) {
    page.Paragraph(absl::StrCat("The group's timeout ends the job in ", FormatDuration(*finding.timeout_in_ns), "."));
  }
  page.Line("");
}

void AddExits(const Report& report, Page& page) {
  page.Line(absl::StrCat(page.Paint(Style::kBold, page.Paint(Style::kRed, WasHung(report) ? "DIED HUNG" : "DIED")),
                         "  ", page.Paint(Style::kBold, FirstDeath(report)), "\n"));
  for (const std::string& line : ExitLines(report, page.options().all_threads)) page.Line("  " + line);
  page.Line("");
  for (const std::string& advice : ExitAdvice(report)) page.Paragraph(advice);
  page.Line(absl::StrCat("\n", BeforeTheDeaths(report), "\n"));
}

void AddMainThreads(const Report& report, Page& page) {
  std::vector<Entry> mains = report.progress.threads;
  std::erase_if(mains, [](const Entry& entry) { return entry.tid != entry.pid; });
  page.Line(page.Paint(Style::kBold, "MOVING  The job's main work went on") + "\n");
  page.AddRows(RowsOf(mains, page), Page::Purpose::kFinding);
  page.Line("\nBeside it, in the background:\n");
}

void AddProgress(const Report& report, Page& page, Shown& shown) {
  const Progress& progress = report.progress;
  const std::string state = absl::AsciiStrToUpper(NameOf(progress.state));
  const bool still = progress.state == ProgressState::kStill;
  page.Line(absl::StrCat(page.Paint(Style::kBold, still ? page.Paint(Style::kYellow, state) : state), "  ",
                         page.Paint(Style::kBold, Headline(report)), "  ",
                         page.Paint(Style::kDim, absl::StrCat("(", JobSize(report), "; threshold ",
                                                              FormatDuration(report.threshold_ns), ")")),
                         "\n"));
  const Outline outline = ShowsAll(page) ? Outline{progress.threads} : OutlineOf(progress);
  std::vector<Row> rows;
  AppendFolded(outline.in_full, false, rows);
  using enum Page::Purpose;
  page.AddRows(rows, still ? kStill : progress.state == ProgressState::kMoving ? kMoving : kIdle);
  if (!rows.empty() && !outline.in_brief.empty()) page.Line("");
  page.AddInBrief(outline.in_brief, progress.state == ProgressState::kIdle ? kMaxIdleRows : kMaxRows);
  NoteAsShown(outline, shown);
  page.Line("");
  for (const std::string& advice : Worded(progress.advice)) page.Paragraph(advice);
  if (!progress.advice.empty()) page.Line("");
}

void AddOtherThreads(const Report& report, const Shown& shown, Page& page) {
  const auto unlisted = [&](std::vector<Entry> entries) {
    std::erase_if(entries, [&](const Entry& entry) { return shown.contains(entry.tid); });
    return entries;
  };
  const auto add = [&](absl::string_view title, const std::vector<Entry>& entries) {
    if (entries.empty()) return;
    AddOutline(page.Paint(Style::kBold, title), ShowsAll(page) ? Outline{entries} : OutlineOfOthers(entries), page);
    page.Line("");
  };
  add(absl::StrCat("Blocked for over ", FormatDuration(report.threshold_ns), ", but part of no finding:"),
      unlisted(report.blocked));
  const std::vector<Entry> idle = unlisted(report.idle);
  if (page.options().all_threads) {
    add("Idle:", idle);
    add("Other threads:", unlisted(report.active));
  } else if (const size_t hidden = idle.size() + report.folded_threads; hidden > 0) {
    page.Line(page.Paint(Style::kDim, absl::StrCat("  ", Count(hidden, "idle thread"), " hidden (--all-threads).")));
  }
}

// Each host of a large job has much the same to say.
void AddGaps(const Report& report, Page& page) {
  std::set<std::string> said;
  std::map<std::string, size_t> by_code;
  for (const Gap& gap : report.gaps) {
    if (!said.insert(gap.could_hide_finding ? gap.host + gap.message : gap.message).second) continue;
    if (++by_code[gap.code.name()] > kMaxLikeGaps && !page.options().all_threads) continue;
    page.Paragraph(GapText(report, gap) + (gap.command.empty() ? "." : ":"));
    if (!gap.command.empty()) page.Line("    " + Printable(gap.command));
  }
  for (const auto& [code, count] : by_code) {
    if (count <= kMaxLikeGaps || page.options().all_threads) continue;
    page.Paragraph(absl::StrCat("And ", count - kMaxLikeGaps, " more of the kind ", code, " (--all-threads)."));
  }
}

void AddPace(const Report& report, const Pace& pace, Page& page) {
  Shown shown;
  for (const Finding& finding : report.findings) {
    finding.kind == FindingKind::kSlow ? AddSlowness(finding, page) : AddFinding(finding, page, shown);
  }
  if (pace.comparison) AddComparison(*pace.comparison, page);
  if (report.findings.empty()) page.Line(page.Paint(Style::kBold, PaceHeadline(report) + ".") + "\n");
  AddWhereTimeGoes(pace, page);
}

void AddHangs(const Report& report, Page& page) {
  if (report.job) page.Line(Printable(absl::StrCat("In ", JobName(*report.job), ":")) + "\n");
  if (!report.exits.empty()) AddExits(report, page);
  if (!report.exits.empty() && !report.findings.empty() && !WasHung(report)) AddMainThreads(report, page);
  Shown shown;
  const size_t all = report.findings.size();
  const size_t told = page.options().all_threads ? all : std::min(all, kMaxFindings);
  for (size_t i = 0; i < told; ++i) AddFinding(report.findings[i], page, shown);
  if (told < all) page.Line(absl::StrCat("And ", Count(all - told, "more finding"), " (--all-threads).\n"));
  if (all == 0) AddProgress(report, page, shown);
  AddOtherThreads(report, shown, page);
}

}  // namespace

std::string RenderText(const Report& report, const TextOptions& options) {
  Page page(options, report.hosts.size() > 1);
  report.pace ? AddPace(report, *report.pace, page) : AddHangs(report, page);
  AddGaps(report, page);
  if (options.version) page.Footer(VersionLine(report));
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
  if (hidden > 0) absl::StrAppend(&status, " | ", Count(hidden, "gap"));
  for (const ProbeStatus& probe : report.probes) {
    if (probe.state == "off_budget" || probe.state == "unavailable") {
      absl::StrAppend(&status, " | ", probe.name, " off");
    }
  }
  return status;
}

}  // namespace torchbpf
