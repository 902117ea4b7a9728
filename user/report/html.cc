#include "report/html.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/rank_text.h"
#include "base/text.h"
#include "base/time.h"
#include "report/exits.h"
#include "report/flame_tree.h"
#include "report/graph_svg.h"
#include "report/markup.h"
#include "report/pace_html.h"
#include "report/pace_rows.h"
#include "report/terminal.h"
#include "report/text.h"
#include "rules/advice_text.h"
#include "torchbpf/names.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxFrames = 400;

constexpr absl::string_view kStyle =
#include "page.css.inc"
    ;
constexpr absl::string_view kScript =
#include "page.js.inc"
    ;

std::string Details(const Entry& entry) {
  std::string facts = Escaped(entry.state);
  if (!entry.library.empty()) absl::StrAppend(&facts, "; belongs to ", Escaped(entry.library));
  if (!entry.task.empty()) absl::StrAppend(&facts, "; is in ", Escaped(entry.task));
  if (!entry.waits_for.empty()) absl::StrAppend(&facts, "; waits for ", Escaped(entry.waits_for));
  if (entry.waited_ns >= kSecond) absl::StrAppend(&facts, ", for at least ", FormatDuration(entry.waited_ns));
  if (!entry.released_by.empty()) absl::StrAppend(&facts, "; needs ", Escaped(entry.released_by));
  if (!entry.host.empty()) {
    absl::StrAppend(&facts, ". On ", Escaped(Whereabouts(entry)), entry.gpu.empty() ? "" : ", ", Escaped(entry.gpu));
  }
  std::string text = Tag("p", facts + ".");
  if (entry.location && (!entry.location->source.empty() || entry.location->source_changed)) {
    text +=
        Tag("pre", Escaped(absl::StrCat(entry.location->file, ":", entry.location->line)) + "\n" +
                       (entry.location->source_changed ? kSourceChanged : Tag("b", Escaped(entry.location->source))));
  }
  if (entry.inside) text += Tag("p", "Inside " + Tag("code", Escaped(InLibrary(*entry.inside))));
  for (const auto& [frame, variables] : entry.locals) {
    std::string lines = Tag("b", Escaped(absl::StrCat(frame.function, "  ", Where(frame))));
    for (const auto& [name, value] : variables) {
      absl::StrAppend(&lines, Escaped(absl::StrCat(name, " = ", value)), "\n");
    }
    text += Tag("pre", lines);
  }
  std::string frames;
  for (size_t i = 0; entry.stack && i < std::min(entry.stack->size(), kMaxFrames); ++i) {
    const Frame& frame = (*entry.stack)[i];
    frames += Tag(
        "li", absl::StrCat(Escaped(ShortName(frame)), " ", Tag("span", Escaped(Where(frame))), Escaped(frame.source)),
        frame.user     ? "own"
        : frame.python ? ""
                       : "native");
  }
  return frames.empty() ? text : text + Tag("ol", frames, "stack");
}

std::string Cell(const RankHistory& history, int64_t sequence) {
  const auto found = std::ranges::find(history.operations, sequence, &Operation::sequence);
  return found != history.operations.end() ? CallName(*found) + OperationDetails(*found) : "";
}

// A cell is marked where it differs from what most ranks have in that column.
std::string Collectives(const Finding& finding) {
  std::map<int64_t, std::map<std::string, size_t>> votes;
  for (const RankHistory& history : finding.progress) {
    for (const Operation& operation : history.operations) votes[operation.sequence];
  }
  if (votes.empty()) return "";
  std::string head = Tag("th", "");
  for (auto& [sequence, cells] : votes) {
    head += Tag("th", absl::StrCat("#", sequence));
    for (const RankHistory& history : finding.progress) cells[Cell(history, sequence)] += history.ranks.size();
  }
  std::vector<RankHistory> histories = finding.progress;
  std::ranges::stable_sort(histories, {}, [](const RankHistory& history) { return history.ranks.size(); });
  if (histories.size() > kMaxTableRows) histories.erase(histories.begin() + kMaxTableRows - 1, histories.end() - 1);
  std::string rows = Tag("tr", head);
  for (const RankHistory& history : histories) {
    std::string row = Tag("th", FormatRanks(history.ranks));
    for (const auto& [sequence, cells] : votes) {
      const std::string cell = Cell(history, sequence);
      const auto rivals =
          std::ranges::count_if(cells, [&, own = cells.at(cell)](const auto& other) { return other.second >= own; });
      const bool passed = !history.operations.empty() && history.operations.back().sequence > sequence;
      row += Tag("td", cell.empty() ? passed ? "not recorded" : "not reached" : Escaped(cell), rivals > 1 ? "odd" : "");
    }
    rows += Tag("tr", row);
  }
  return Tag("h3", "Last collectives of group " + Escaped(finding.group)) + Tag("div", Tag("table", rows), "wide");
}

std::string WhyAndAdvice(const Finding& finding) {
  std::string text;
  std::string reasons;
  for (const Reason& reason : finding.why) reasons += Tag("li", Escaped(reason.text));
  if (!reasons.empty()) text += Tag("h3", "Why") + Tag("ul", reasons);
  for (const std::string& advice : Worded(finding.advice)) text += Tag("p", Escaped(advice));
  return text;
}

std::string Section(const Finding& finding, int number) {
  const char* kind = NameOf(finding.kind);
  std::string text = Tag("h1", absl::StrCat(Tag("span", kind, absl::StrCat("kind ", kind)), Escaped(finding.summary),
                                            " ", Tag("small", finding.proven ? "proven" : "inferred")));
  text += WhyAndAdvice(finding);
  if (finding.timeout_in_ns) {
    text += Tag("p", absl::StrCat("The group's timeout ends the job in ", FormatDuration(*finding.timeout_in_ns), "."));
  }
  const Graph graph(finding);
  const std::string prefix = absl::StrCat("f", number, "n");
  std::string panels;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const Row& row = graph.nodes[i].row;
    if (row.entries.empty()) continue;
    const std::string heading =
        Escaped(row.Label()) +
        (row.entries.size() > 1 ? Tag("small", " as seen in " + Escaped(row.first().label)) : "");
    absl::StrAppendFormat(&panels, R"(<div class="panel" id="%s%d"%s>%s%s</div>)", prefix, i,
                          panels.empty() ? "" : " hidden", Tag("h3", heading), Details(row.first()));
  }
  const std::string more =
      graph.left_out > 0
          ? Tag("p", Count(graph.left_out, "more thread") + " not drawn; --format json has them all.", "aside")
          : "";
  text += Tag("div", Tag("div", RenderGraphSvg(graph, prefix) + more, "wide") + panels, "pair");
  text += Collectives(finding);
  std::string events;
  for (const HostEvent& event : finding.host_events) {
    events += Tag("li", Escaped(absl::StrCat(event.host, ": ", event.text)));
  }
  return Tag("section", events.empty() ? text : text + Tag("h3", "What the host shows") + Tag("ul", events));
}

std::string List(absl::string_view title, const std::vector<Entry>& entries) {
  std::vector<Row> rows;
  AppendFolded(entries, false, rows);
  std::string text;
  for (size_t i = 0; i < std::min(rows.size(), kMaxFrames); ++i) {
    const Entry& entry = rows[i].first();
    text +=
        Tag("details",
            Tag("summary", Escaped(absl::StrCat(rows[i].Label(), "  ", entry.location ? Where(Telling(entry)) : ""))) +
                Details(entry));
  }
  return rows.empty() ? "" : Tag("section", Tag("h2", title) + text);
}

std::string SlownessSection(const Finding& finding) {
  std::string text = Tag("h1", Tag("span", "slow", "kind stall") + Escaped(finding.summary));
  const std::vector<ChainRow> chain = ChainOf(finding);
  for (size_t i = chain.size() - std::min(chain.size(), kMaxTableRows); i < chain.size(); ++i) {
    const Entry& entry = chain[i].row.first();
    std::string place = entry.location ? Where(Telling(entry)) + "  " + entry.location->source : "";
    if (chain[i].row.culprit && entry.inside) absl::StrAppend(&place, "  inside ", InLibrary(*entry.inside));
    text +=
        Tag("details", Tag("summary",
                           absl::StrCat(Tag("b", Escaped(chain[i].label)), Escaped(chain[i].what), " ",
                                        Tag("code", Escaped(place)), chain[i].row.culprit ? "&larr; start here" : ""),
                           chain[i].row.culprit ? "culprit" : "") +
                           Details(entry));
  }
  return Tag("section", text + WhyAndAdvice(finding));
}

std::string PaceSections(const Report& report, const Pace& pace, const std::string& verdict, bool all_threads) {
  std::string body = report.findings.empty() ? Tag("h1", Escaped(verdict)) : "";
  for (int number = 0; const Finding& finding : report.findings) {
    body += finding.kind == FindingKind::kSlow ? SlownessSection(finding) : Section(finding, ++number);
  }
  return body + RenderPaceHtml(pace, report.hosts.size() > 1, all_threads);
}

std::string HangSections(const Report& report, const Profile& profile, const std::string& verdict, bool all_threads) {
  std::string body;
  if (report.findings.empty()) {
    for (const std::string& advice : Worded(report.progress.advice)) body += Tag("p", Escaped(advice));
    body = Tag("section", Tag("h1", verdict) + body) + List("Where its threads are", report.progress.threads);
  }
  if (!report.exits.empty()) {
    std::string deaths = Tag("h1", Escaped(FirstDeath(report))) +
                         Tag("pre", Escaped(absl::StrJoin(ExitLines(report, all_threads), "\n")));
    for (const std::string& advice : ExitAdvice(report)) deaths += Tag("p", Escaped(advice));
    body.insert(0, Tag("section", deaths + Tag("p", BeforeTheDeaths(report))));
  }
  for (int number = 0; const Finding& finding : report.findings) body += Section(finding, ++number);

  std::set<int> ranks;
  for (const Sample& sample : profile.samples) ranks.insert(sample.rank.value_or(0));
  if (!profile.samples.empty()) {
    body += Tag("section", Tag("h2", "Flame graph") +
                               RenderFlameSvg(FlameTree(profile, {ranks.size() > kMostRanksApart, all_threads})));
  }
  body += List("Blocked, but part of no finding", report.blocked);
  if (all_threads) body += List("Idle", report.idle) + List("Other threads", report.active);
  return body;
}

}  // namespace

std::string RenderHtml(const Report& report, const Profile& profile, const std::string& subtitle, bool all_threads) {
  const std::string verdict = !report.findings.empty() ? report.findings[0].summary
                              : report.pace            ? PaceHeadline(report)
                                                       : Headline(report);
  std::string body =
      report.pace
          ? PaceSections(report, *report.pace, verdict, all_threads)
          : R"(<label class="aside"><input type="checkbox" id="python-only"> Only Python and your own frames in stacks</label>)" +
                HangSections(report, profile, verdict, all_threads);
  std::set<std::string> gaps;
  for (const Gap& gap : report.gaps) {
    gaps.insert(Tag("li", Escaped(GapText(report, gap) + (gap.command.empty() ? "." : ":")) +
                              (gap.command.empty() ? "" : Tag("pre", Escaped(gap.command)))));
  }
  std::string items;
  for (const std::string& gap : gaps) items += gap;
  body += Tag("section", Tag("h2", "Gaps in the evidence") + (items.empty() ? Tag("p", "None.") : Tag("ul", items)));
  body += Tag("p",
              Escaped(absl::StrCat(subtitle, "; ", Count(report.thread_count, "thread"), " in ",
                                   Count(report.process_count, "process"), "; threshold ",
                                   FormatDuration(report.threshold_ns), "; ", VersionLine(report), ".")),
              "aside");
  return absl::StrCat(R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
)",
                      Tag("title", "torchbpf: " + Escaped(verdict)), Tag("style", kStyle), "</head>",
                      Tag("body", body + Tag("script", kScript)), "</html>\n");
}

}  // namespace torchbpf
