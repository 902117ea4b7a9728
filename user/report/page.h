// The text of a report while it is written: its colours, its columns and the rows of its threads.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "report/rows.h"
#include "report/text.h"

namespace torchbpf {

inline constexpr size_t kPageWidth = 100;
inline constexpr size_t kMaxRows = 12;

enum class Style { kBold = 1, kDim = 2, kRed = 31, kYellow = 33, kCyan = 36 };

std::string Pad(const std::string& text, size_t width);

class Page {
 public:
  // What a row is shown for, which decides how much it says.
  enum class Purpose { kFinding, kStill, kMoving, kIdle };

  Page(const TextOptions& options, bool many_hosts) : options_(options), many_hosts_(many_hosts) {}

  std::string text() &&;
  const TextOptions& options() const { return options_; }
  bool many_hosts() const { return many_hosts_; }

  void Line(absl::string_view line);
  // These three make their text printable.
  void Paragraph(absl::string_view plain);
  void Bullet(absl::string_view plain);
  void Footer(absl::string_view plain);
  // In the two columns of the rows above it.
  void Detail(const std::string& verb, absl::string_view text);
  void SetLabelWidth(size_t width) { label_width_ = width; }
  // Makes room in the first column, unless the label is too long for any.
  void FitLabel(size_t width);

  std::string Paint(Style style, absl::string_view text) const;
  // The thread's line, with its text.
  std::string Place(const Entry& entry) const;
  std::string Place(const Frame& frame) const;

  void AddRows(const std::vector<Row>& rows, Purpose purpose, std::optional<Activity> activity = std::nullopt);
  // A line for each place. Main threads are never left out, and do not count towards `most_others`.
  void AddInBrief(const std::vector<Entry>& entries, size_t most_others);
  void AddWholeStack(const Entry& entry);

 private:
  std::string Age(const Row& row) const;
  std::string Owner(const Row& row) const;
  void Heading(const std::string& label, absl::string_view text);
  void LeaveOut(size_t threads);
  void AddRow(const Row& row, Purpose purpose, std::optional<Activity> activity);
  void AddWait(const Row& row, Purpose purpose);
  void AddLocals(const Entry& entry);
  void AddPythonStack(const Entry& entry);
  void AddCallers(const Entry& entry);

  const TextOptions& options_;
  bool many_hosts_;
  std::string text_;
  size_t label_width_ = 0;
};

}  // namespace torchbpf
