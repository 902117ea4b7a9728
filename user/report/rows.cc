#include "report/rows.h"

#include <algorithm>
#include <map>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_join.h"
#include "analysis/location.h"
#include "base/paths.h"
#include "base/rank_text.h"
#include "base/text.h"
#include "base/time.h"
#include "report/markup.h"
#include "report/terminal.h"
#include "rules/frame_roles.h"

namespace torchbpf {
namespace {

// Empty unless another job of the report is in a different state.
std::string WhichJobIsStill(const Report& report) {
  const auto still = [](const JobProgress& job) { return job.state == ProgressState::kStill; };
  const auto named = std::ranges::find_if(
      report.jobs, [&](const JobProgress& job) { return still(job) && job.quiet_ns == report.progress.quiet_ns; });
  if (named == report.jobs.end() || std::ranges::all_of(report.jobs, still)) return "";
  return Printable(
      absl::StrCat(" in the job of pid ", named->host_pid, report.hosts.size() > 1 ? " on " + named->host : ""));
}

// Numbers the frames that tell where entries are. Equal frames get one number, and most entries share theirs.
class Places {
 public:
  size_t Of(const Entry& entry) {
    const auto [slot, is_new] = known_.try_emplace({entry.location.get(), entry.stack.get()});
    if (is_new && entry.location) {
      slot->second = numbers_.try_emplace(Telling(entry), numbers_.size() + 1).first->second;
    }
    return slot->second;
  }

 private:
  absl::flat_hash_map<std::pair<const void*, const void*>, size_t> known_;
  std::map<Frame, size_t> numbers_;
};

using PlaceKey = std::tuple<size_t, OpenEnum<WaitKind>, std::string, bool, bool, bool>;

PlaceKey PlaceKeyOf(const Entry& entry, Places& places) {
  return {places.Of(entry),       entry.wait_kind,        entry.wait_kind.empty() ? entry.state : "",
          entry.tid == entry.pid, entry.rank.has_value(), entry.coroutine};
}

}  // namespace

std::string Row::Label() const {
  constexpr size_t kMaxIdsListed = 3;
  constexpr size_t kLongestList = 40;
  if (entries.size() == 1) return Printable(first().label);
  if (first().coroutine) return Count(entries.size(), "task");
  if (first().rank && first().tid == first().pid) {
    std::vector<int> ranks(entries.size());
    std::ranges::transform(entries, ranks.begin(), [](const Entry* entry) { return entry->rank.value_or(0); });
    const std::string listed = FormatRanks(ranks);
    return listed.size() <= kLongestList ? listed : Count(ranks.size(), "rank");
  }
  const auto elsewhere = [&](const Entry* entry) { return entry->host != first().host; };
  if (entries.size() > kMaxIdsListed || std::ranges::any_of(entries, elsewhere)) {
    return Count(entries.size(), first().tid == first().pid ? "process" : "thread");
  }
  std::vector<int> tids;
  for (const Entry* entry : entries) tids.push_back(entry->host_tid);
  std::ranges::sort(tids);
  return absl::StrCat(first().tid == first().pid ? "pids " : "threads ", absl::StrJoin(tids, ","));
}

// With no frame of the user's, the innermost one is the same futex call for every thread. Look a little further out.
const Frame& Telling(const Entry& entry) {
  if (entry.location->user || !entry.location->package.empty() || !entry.stack) return *entry.location;
  const auto own_end = std::ranges::find_if(*entry.stack, StartsProcess);
  auto found = std::find_if(entry.stack->begin(), own_end,
                            [](const Frame& frame) { return frame.python && !IsThreadPlumbing(frame); });
  if (found != own_end) return *found;
  if (entry.location->python) return *entry.location;
  found = std::ranges::find_if(*entry.stack, &Frame::python);
  if (found == entry.stack->end()) {
    found = std::ranges::find_if(*entry.stack, [](const Frame& frame) {
      return !frame.function.empty() &&
             !StartsWithAny(Basename(frame.module), {"libc.", "libc-", "libpthread", "libstdc++"});
    });
  }
  return found != entry.stack->end() ? *found : *entry.location;
}

void AppendFolded(const std::vector<Entry>& entries, bool culprits, std::vector<Row>& rows) {
  using Text = absl::string_view;
  using Key = std::tuple<size_t, Text, Text, Text, Text, bool, bool, bool, bool>;
  absl::flat_hash_map<Key, size_t> seen;
  Places places;
  for (const Entry& entry : entries) {
    const Key key(places.Of(entry), entry.waits_for, entry.released_by, entry.state, entry.task, entry.tid == entry.pid,
                  entry.rank.has_value(), entry.coroutine, entry.start_here);
    const size_t index =
        entry.gone || !entry.locals.empty() ? rows.size() : seen.try_emplace(key, rows.size()).first->second;
    if (index == rows.size()) rows.push_back({.culprit = culprits});
    rows[index].entries.push_back(&entry);
  }
}

std::vector<Row> RowsByPlace(const std::vector<Entry>& entries) {
  std::vector<Row> rows;
  std::map<PlaceKey, size_t> seen;
  Places places;
  for (const Entry& entry : entries) {
    const auto [slot, is_new] = seen.try_emplace(PlaceKeyOf(entry, places), rows.size());
    Row& row = is_new ? rows.emplace_back() : rows[slot->second];
    row.entries.push_back(&entry);
    row.varied = row.varied || entry.waits_for != row.first().waits_for;
  }
  return rows;
}

std::vector<Row> WaiterRows(const std::vector<Entry>& waiters) {
  constexpr size_t kMaxExactRows = 8;
  constexpr ptrdiff_t kNearest = 2;
  std::vector<Row> exact;
  AppendFolded(waiters, false, exact);
  if (exact.size() <= kMaxExactRows) return exact;
  std::ranges::sort(exact, {}, [](const Row& row) { return row.entries.back(); });
  std::vector<Row> rows;
  std::map<PlaceKey, size_t> seen;
  Places places;
  for (auto row = exact.begin(); row != exact.end() - kNearest; ++row) {
    const auto [slot, is_new] = seen.try_emplace(PlaceKeyOf(row->first(), places), rows.size());
    if (is_new) rows.emplace_back();
    rows[slot->second].varied = !is_new;
    std::ranges::copy(row->entries, std::back_inserter(rows[slot->second].entries));
  }
  rows.insert(rows.end(), exact.end() - kNearest, exact.end());
  return rows;
}

std::string Whereabouts(const Entry& entry) {
  const bool contained = entry.local_pid != 0 && entry.local_pid != entry.host_pid;
  return Printable(absl::StrCat(entry.host, entry.host.empty() ? "" : ", ", "pid ", entry.host_pid,
                                contained ? absl::StrCat(" (", entry.local_pid, " in its container)") : ""));
}

std::string Headline(const Report& report) {
  const bool could_hide = std::ranges::any_of(report.gaps, &Gap::could_hide_finding);
  const Progress& progress = report.progress;
  if (report.thread_count == 0) return "The job has ended";
  if (std::ranges::any_of(report.gaps, [](const Gap& gap) { return gap.code == GapCode::kDumpsOnly; })) {
    return "The dumps show no cause";
  }
  if (progress.state == ProgressState::kStill) {
    return absl::StrCat("Nothing has moved for at least ", FormatDuration(progress.quiet_ns), WhichJobIsStill(report),
                        could_hide ? ", and the cause could be hidden" : ", and no cause was found");
  }
  return absl::StrCat(
      progress.state == ProgressState::kMoving ? "The job makes progress" : "The job waits for new work",
      could_hide ? ", but a hang could be hidden" : ", and no hang was found");
}

std::string GapText(const Report& report, const Gap& gap) {
  return Printable(absl::StrCat(gap.could_hide_finding ? "Could not see" : "Note",
                                report.hosts.size() > 1 && !gap.host.empty() ? " on " + gap.host : "", ": ",
                                gap.message));
}

std::string Where(const Frame& frame) {
  if (frame.line <= 0 && !frame.python) return Printable(absl::StrCat(Basename(frame.module), "+", Hex(frame.offset)));
  std::string place = frame.python ? FileInWords(frame) : std::string(Basename(frame.file));
  if (frame.line > 0) absl::StrAppend(&place, ":", frame.line);
  if (!frame.user && !frame.module.empty()) absl::StrAppend(&place, " (", Basename(frame.module), ")");
  return Printable(place);
}

std::string ShortName(const Frame& frame) {
  constexpr size_t kMostWidth = 64;
  return frame.function.empty() ? "?" : Shortened(Printable(frame.function), kMostWidth);
}

std::string InLibrary(const Frame& frame) {
  const bool is_method = !frame.scope.empty() && !absl::StrContains(frame.scope, "<locals>");
  return Printable(absl::StrCat(is_method ? frame.scope + "." : "", frame.function, "  ", LineInWords(frame)));
}

}  // namespace torchbpf
