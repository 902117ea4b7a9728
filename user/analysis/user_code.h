// Whose code a frame is, whose a thread is, and whether it is idle. The rules read only what a snapshot saves, and the
// analysis applies them afresh, so a better rule also gives a better verdict on an old snapshot. Capture uses the same
// ones to choose what to read.
#pragma once

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/string_view.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

// What cloudpickle gives as the file of a function that it sends whole, as it does with those of the main script.
inline constexpr absl::string_view kPickledFile = "<dynamic-code>";

struct UserCode {
  std::vector<std::string> paths;    // Files and folders that are the user's, wherever they are installed.
  std::vector<std::string> ignored;  // Patterns for the waits that the user says are meant to last.
};

// Not a standard library, an installed package or a system header.
bool IsUserSource(absl::string_view path, const UserCode& user_code);
bool IsUserBinary(absl::string_view path, const UserCode& user_code);

bool IsStandardLibrary(absl::string_view path);

// The folder, or the single file, under site-packages that `path` belongs to. Empty if it is not installed there.
absl::string_view InstalledPackageOf(absl::string_view path);

// `given`, with the paths that the look's processes were started from or captured with.
UserCode UserCodeOf(const Look& look, UserCode given);

// Whether a multiprocessing child's own frames begin here. A fork has copied those further out from its parent.
bool StartsProcess(const Frame& frame);

// The C library proper, its thread library of old, and the dynamic loader.
bool IsLibcPath(absl::string_view path);

// Started by a library, and running none of the user's code. The frames must have been marked.
bool IsLibraryThread(bool is_main, bool whole_stack, const std::vector<Frame>& stack);

// Applies the rules to looks. Each path and each shared stack is judged once, and a stack is copied only if it changes.
class Classifier {
 public:
  Classifier() = default;
  explicit Classifier(UserCode user_code) : user_code_(std::move(user_code)) {}

  // Sets Frame::user, Thread::library_thread, Wait::idle and Wait::must_end.
  void Classify(Look& look);

  // Sets `user` in each frame of a whole stack.
  void MarkUserFrames(std::vector<Frame>& stack);

  bool IsUserSource(const std::string& path);
  const UserCode& user_code() const { return user_code_; }

 private:
  bool IsUserFrame(const Frame& frame);
  std::vector<bool> UserFrames(const std::vector<Frame>& stack);
  const Stack& Marked(const Stack& stack);

  UserCode user_code_;
  absl::flat_hash_map<std::string, bool> sources_;
  absl::flat_hash_map<std::string, bool> binaries_;
  absl::flat_hash_map<Stack, Stack> marked_;
};

}  // namespace torchbpf
