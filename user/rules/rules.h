// What is known of libraries, from the files in libraries/ and from the user's own. docs/rules.md has the language.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "rules/frame_roles.h"
#include "rules/name_lists.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

// Where a Python file lies, whatever the user has said of it.
enum class Location { kStandardLibrary, kInstalled, kElsewhere };

// A Python frame, as patterns see it.
struct FrameName {
  absl::string_view file;
  Location location = Location::kElsewhere;
  absl::string_view scope;  // Empty also where Python does not record it.
  absl::string_view function;
};

// "queue:Queue.get", "queue" for all of a module's functions, or "torch.optim.*" for all of a package's modules.
class FramePattern {
 public:
  FramePattern() = default;
  // It matches only files that lie `where`, or with kElsewhere any file.
  static absl::StatusOr<FramePattern> Parse(absl::string_view text, Location where);

  bool Matches(const FrameName& frame) const;
  bool MayBeNamed(absl::string_view function) const { return function_.empty() || function_ == function; }
  const std::string& text() const { return text_; }
  const std::string& scope() const { return scope_; }

 private:
  bool MatchesFile(absl::string_view file) const;

  std::string text_;
  std::string module_;
  std::string path_;  // "/torch/optim"
  bool whole_package_ = false;
  Location where_ = Location::kElsewhere;
  std::string scope_;
  std::string function_;
};

// A variable of a frame, and the attributes that lead on from it. Empty where a rule gives none.
using AttributePath = std::vector<std::string>;

// A thread that is in this function waits.
struct WaitRule {
  enum class Expects { kUnknown, kAnswer, kWork };

  FramePattern frame;
  AttributePath object;  // `self`, if it is empty.
  OpenEnum<WaitKind> kind;
  std::string what;
  Expects expects = Expects::kUnknown;
  bool shared = false;  // Other processes have copies of the object.
  // Three ways to find who ends the wait: by code that names a method, by a thread or process object, or by a key.
  std::vector<std::string> ended_by;
  AttributePath provider;
  AttributePath key;
  Advice advice;
  std::string library;
  std::string origin;  // "queue.toml:12"
};

// A thread that is in this function is at work on an object, or on what a key names.
struct ProvidesRule {
  FramePattern frame;
  AttributePath object;
  AttributePath key;
  std::string library;
  std::string origin;
};

// A thread that is in this function has to finish it.
struct TaskRule {
  FramePattern frame;
  std::string what;
  std::vector<AttributePath> instance;  // They tell one call from the next. It begins once all are set.
  AttributePath done;                   // It has finished once this is set, and is not false or 0.
  std::vector<FramePattern> unless;     // Inside one of these, it is meant to last.
  bool request = false;                 // It may be queued behind others, so any progress behind it excuses it.
  Advice advice;
};

// The variables and attributes of a function that a recogniser in C++ relies on.
struct ReadsRule {
  FramePattern frame;
  std::vector<AttributePath> paths;
  std::string origin;
};

// For a thread that waits for other ranks inside one of the functions.
struct CollectiveRule {
  std::vector<FramePattern> frames;
  Advice advice;
};

// A thread that runs in one of these functions is at work that ends in a result, though none can be seen for long.
struct WorkRule {
  std::vector<FramePattern> frames;
  Advice result;
};

struct Rules {
  std::vector<std::string> user_files;  // The names of those that were added to the built-in ones.
  std::vector<std::pair<FramePattern, FrameRole>> frames;
  std::vector<std::pair<std::string, FrameRole>> native_frames;  // By the start of the function's or the file's name.
  std::vector<WaitRule> waits;
  std::vector<ProvidesRule> provisions;
  std::vector<TaskRule> tasks;
  std::vector<WorkRule> work;
  std::vector<CollectiveRule> collectives;
  std::vector<ReadsRule> reads;
  std::array<std::vector<std::string>, kNameLists.size()> names;

  const std::vector<std::string>& NamesIn(NameList list) const { return names.at(static_cast<size_t>(list)); }
  // A * at either end of an entry stands for any text.
  bool Lists(NameList list, absl::string_view name) const;
};

const std::shared_ptr<const Rules>& BuiltInRules();

struct RuleFile {
  std::string name;
  std::string text;
};

// The built-in rules, and those of the files. An error names the file and the line.
absl::StatusOr<std::shared_ptr<const Rules>> ParseRules(const std::vector<RuleFile>& files);

}  // namespace torchbpf
