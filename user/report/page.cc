#include "report/page.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "base/text.h"
#include "base/time.h"
#include "report/terminal.h"
#include "rules/frame_roles.h"

namespace torchbpf {
namespace {

constexpr size_t kLeastLabelWidth = 13;
constexpr size_t kMostLabelWidth = 40;
constexpr size_t kMaxCallers = 3;
constexpr size_t kMaxStackFrames = 16;

}  // namespace

std::string Pad(const std::string& text, size_t width) {
  return text + std::string(width - std::min(width, Width(text)), ' ');
}

std::string Page::text() && { return absl::StrCat(absl::StripTrailingAsciiWhitespace(text_), "\n"); }

void Page::Line(absl::string_view line) { absl::StrAppend(&text_, line, "\n"); }

void Page::Paragraph(absl::string_view plain) { text_ += Wrap(Printable(plain), "  ", kPageWidth); }

void Page::Bullet(absl::string_view plain) { text_ += Wrap(Printable(plain), "      ", kPageWidth).replace(4, 1, "-"); }

void Page::Footer(absl::string_view plain) {
  absl::StripTrailingAsciiWhitespace(&text_);
  Line("\n\n" + Paint(Style::kDim, "  " + Printable(plain)));
}

void Page::Detail(const std::string& verb, absl::string_view text) {
  Line(absl::StrCat("    ", Paint(Style::kDim, Pad(verb, label_width_ - 2)), "  ", text));
}

void Page::FitLabel(size_t width) {
  if (width <= kMostLabelWidth) label_width_ = std::max(label_width_, width);
}

std::string Page::Paint(Style style, absl::string_view text) const {
  return options_.colour ? absl::StrCat("\x1b[", static_cast<int>(style), "m", text, "\x1b[0m") : std::string(text);
}

std::string Page::Place(const Frame& frame) const {
  const std::string code = !frame.source.empty()    ? Printable(frame.source)
                           : frame.function.empty() ? ""
                                                    : "in " + ShortName(frame);
  return absl::StrCat(Paint(Style::kCyan, Where(frame)), "  ", code,
                      frame.source_changed ? Paint(Style::kDim, absl::StrCat(" ", kSourceChanged)) : "");
}

std::string Page::Place(const Entry& entry) const {
  return entry.gone ? Printable(entry.state) : entry.location ? Place(Telling(entry)) : "(no stack)";
}

std::string Page::Age(const Row& row) const {
  const Nanos waited = std::ranges::min(row.entries, {}, &Entry::waited_ns)->waited_ns;
  return waited >= kSecond ? Paint(Style::kDim, absl::StrCat(", for at least ", FormatDuration(waited))) : "";
}

std::string Page::Owner(const Row& row) const {
  const Entry& entry = row.first();
  const auto same = [&](const Entry* other) { return other->library == entry.library; };
  if (entry.library.empty() || !std::ranges::all_of(row.entries, same)) return "";
  const char* noun = entry.coroutine ? "task" : "thread";
  return Paint(Style::kDim,
               absl::StrCat("  (", row.entries.size() > 1 ? absl::StrCat(noun, "s") : absl::StrCat("a ", noun), " of ",
                            Printable(entry.library), ")"));
}

// A label that is too long for its column has a line to itself.
void Page::Heading(const std::string& label, absl::string_view text) {
  const bool fits = Width(label) <= label_width_;
  if (!fits) Line("  " + label);
  Line(absl::StrCat("  ", Pad(fits ? label : "", label_width_), "  ", text));
}

void Page::LeaveOut(size_t threads) {
  if (threads > 0) Line(Paint(Style::kDim, absl::StrCat("  and ", Count(threads, "more thread"), " (--all-threads)")));
}

void Page::AddRows(const std::vector<Row>& rows, Purpose purpose, std::optional<Activity> activity) {
  label_width_ = kLeastLabelWidth;
  for (const Row& row : rows) FitLabel(Width(row.Label()));
  std::array<size_t, 2> shown{};  // Waiters and culprits.
  size_t left_out = 0;
  for (const Row& row : rows) {
    const bool main = purpose != Purpose::kFinding && row.first().tid == row.first().pid;
    if (!main && ++shown.at(row.culprit ? 1 : 0) > kMaxRows && !options_.all_threads) {
      left_out += row.entries.size();
    } else {
      AddRow(row, purpose, row.culprit ? activity : std::nullopt);
    }
  }
  LeaveOut(left_out);
}

void Page::AddInBrief(const std::vector<Entry>& entries, size_t most_others) {
  std::vector<Row> rows = RowsByPlace(entries);
  size_t others = 0;
  size_t left_out = 0;
  std::erase_if(rows, [&](const Row& row) {
    const bool too_many = row.first().tid != row.first().pid && ++others > most_others;
    if (too_many) left_out += row.entries.size();
    return too_many;
  });
  FitLabel(kLeastLabelWidth);
  for (const Row& row : rows) FitLabel(Width(row.Label()));
  for (const Row& row : rows) {
    const Entry& entry = row.first();
    const bool many = row.entries.size() > 1;
    const std::string doing = entry.wait_kind.empty()
                                  ? absl::StrCat(many ? "are " : "is ", entry.state)
                                  : absl::StrCat(many ? "wait for " : "waits for ", Printable(entry.waits_for));
    Heading(row.Label(), absl::StrCat(entry.location ? Paint(Style::kCyan, Where(Telling(entry))) : "(no stack)", "  ",
                                      doing, row.varied ? ", or the like" : Age(row), Owner(row)));
  }
  LeaveOut(left_out);
}

void Page::AddRow(const Row& row, Purpose purpose, std::optional<Activity> activity) {
  const Entry& entry = row.first();
  Heading(row.Label(), absl::StrCat(Place(entry), Owner(row),
                                    row.culprit && entry.start_here ? Paint(Style::kRed, "    <- start here") : ""));
  // Where nothing moves and nothing explains that, the stacks are all that there is to go by.
  const bool stack = options_.stacks || purpose == Purpose::kStill;
  if (entry.inside && !stack && purpose != Purpose::kIdle) Detail("inside", InLibrary(*entry.inside));
  if (!stack && (row.culprit || purpose == Purpose::kMoving)) AddCallers(entry);
  const bool contained = entry.local_pid != 0 && entry.local_pid != entry.host_pid;
  if (row.culprit && entry.host_pid != 0 && (many_hosts_ || contained)) {
    const bool one_process = std::ranges::count(row.entries, entry.pid, &Entry::pid) == std::ssize(row.entries);
    Detail("on", Whereabouts(entry) + (one_process ? "" : ", and others (--format json)"));
  }
  if (entry.gone) return;
  AddWait(row, purpose);
  if (activity.value_or(Activity::kIdle) != Activity::kIdle) {
    Detail("activity", activity == Activity::kIo ? "doing I/O" : "computing");
  }
  AddLocals(entry);
  if (stack && entry.stack) options_.stacks ? AddWholeStack(entry) : AddPythonStack(entry);
}

void Page::AddWait(const Row& row, Purpose purpose) {
  const Entry& entry = row.first();
  const bool many = row.entries.size() > 1;
  const std::string age = Age(row);
  if (!entry.task.empty() && entry.wait_kind != WaitKind::kCollective) {
    Detail(many ? "are in" : "is in", Printable(entry.task));
  }
  if (!entry.wait_kind.empty()) {
    Detail(many ? "wait for" : "waits for", Printable(entry.waits_for) + (row.varied ? ", or the like" : age));
    if (!entry.released_by.empty() && !row.varied && (purpose != Purpose::kIdle || options_.all_threads)) {
      Detail(many ? "need" : "needs", Printable(entry.released_by));
    }
  } else if (entry.state != kUnknownState) {
    const Nanos quiet = std::ranges::min(row.entries, {}, &Entry::quiet_ns)->quiet_ns;
    const bool spins = purpose != Purpose::kFinding && age.empty() && quiet >= kSecond;
    Detail(many ? "are" : "is",
           entry.state.str() + (spins ? ", with no sign of progress for at least " + FormatDuration(quiet) : age));
  }
}

void Page::AddLocals(const Entry& entry) {
  std::string verb = "locals";
  for (const auto& [frame, variables] : entry.locals) {
    Detail(std::exchange(verb, ""), absl::StrCat(Printable(frame.function), "  ", Where(frame)));
    for (const auto& [name, value] : variables) Detail("", Printable(absl::StrCat("  ", name, " = ", value)));
  }
}

void Page::AddWholeStack(const Entry& entry) {
  for (const Frame& frame : *entry.stack) {
    const std::string line = absl::StrCat(ShortName(frame), "  ", Where(frame));
    Detail("", frame.user ? line : Paint(Style::kDim, line));
  }
}

// Of a deep stack, the middle is left out.
void Page::AddPythonStack(const Entry& entry) {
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

void Page::AddCallers(const Entry& entry) {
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

}  // namespace torchbpf
