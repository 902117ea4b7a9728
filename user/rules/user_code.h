// Whose code a frame is, what the rules say of it, whose a thread is, and whether it is idle. This reads only what a
// snapshot saves, and the analysis applies it afresh, so a better rule also gives a better verdict on an old snapshot.
// Capture uses the same to choose what to read.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/string_view.h"
#include "rules/frame_roles.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

struct FrameName;
struct Rules;

// What cloudpickle gives as the file of a function that it sends whole, as it does with those of the main script.
inline constexpr absl::string_view kPickledFile = "<dynamic-code>";

struct UserCode {
  std::vector<std::string> paths;          // Files and folders that are the user's, wherever they are installed.
  std::vector<std::string> ignored;        // Patterns for the waits that the user says are meant to last.
  std::shared_ptr<const Rules> rules;      // With those of --rules. Null for the built-in ones alone.
  std::vector<std::string> library_paths;  // As Process::library_paths.
  bool locals = false;                     // All its variables are to be read.
};

// Not a standard library, an installed package or a system header.
bool IsUserSource(absl::string_view path, const UserCode& user_code);
bool IsUserBinary(absl::string_view path, const UserCode& user_code);

bool IsStandardLibrary(absl::string_view path);

// The folder, or the single file, of the installed package that `path` belongs to. Empty if there is none.
absl::string_view InstalledPackageOf(absl::string_view path, const UserCode& user_code);

// `given`, with the paths that the inspection's processes were started from or captured with.
UserCode UserCodeOf(const Inspection& inspection, UserCode given);

// The C library proper, its thread library of old, and the dynamic loader.
bool IsLibcPath(absl::string_view path);

// Started by a library, and running none of the user's code. The frames must have been marked.
bool IsLibraryThread(bool is_main, bool whole_stack, const std::vector<Frame>& stack);

// Applies the rules to inspections. Each path and each shared stack is judged once, and a stack is copied only if it
// changes.
class Classifier {
 public:
  Classifier() = default;
  explicit Classifier(UserCode user_code) : user_code_(std::move(user_code)) {}

  // The one for a process with these libraries. In another process, or another container, the same folder may be the
  // user's own.
  Classifier& With(const std::vector<std::string>& library_paths);
  size_t variants() const { return variants_.size(); }

  // Marks the frames, and sets Thread::library_thread, Wait::idle, Wait::must_end and the advice on collectives.
  void Classify(Inspection& inspection);

  // Sets `user`, `package` and `roles` in each frame of a whole stack.
  void MarkUserFrames(std::vector<Frame>& stack);

  bool IsUserSource(const std::string& path) { return FactsOf(path).user; }
  absl::string_view PackageOf(absl::string_view path) const { return InstalledPackageOf(path, user_code_); }
  FrameName NameOf(const std::string& file, absl::string_view scope, absl::string_view function);
  uint64_t RolesOf(const std::string& file, absl::string_view scope, absl::string_view function);
  const UserCode& user_code() const { return user_code_; }
  const Rules& rules() const;

 private:
  struct SourceFacts {
    bool user = false;
    bool standard = false;
    size_t package_size = 0;
  };

  SourceFacts FactsOf(const std::string& path);
  bool IsUserFrame(const Frame& frame);
  uint64_t RolesOfNative(const Frame& frame) const;
  const Stack& Marked(const Stack& stack);
  void AdviseOnCollective(const Thread& thread, Resource& resource);

  UserCode user_code_;
  std::map<std::vector<std::string>, std::unique_ptr<Classifier>> variants_;
  absl::flat_hash_map<std::string, SourceFacts> sources_;
  absl::flat_hash_map<std::string, bool> binaries_;
  absl::flat_hash_map<std::string, uint64_t> roles_;
  absl::flat_hash_map<Stack, Stack> marked_;
  absl::flat_hash_map<Stack, Advice> collective_advice_;
};

}  // namespace torchbpf
