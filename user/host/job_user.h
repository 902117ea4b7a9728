// Taking on the rights of the user of a process, to read what it names.
#pragma once

#include <linux/capability.h>

#include <array>
#include <vector>

#include "base/files.h"
#include "target/proc_text.h"

namespace torchbpf {

using CapabilitySets = std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3>;

// File access as that user, for the calling thread only. It asks for no change that is not needed, so it succeeds for
// that user themselves even where a seccomp filter refuses every change.
class ActAs {
 public:
  explicit ActAs(const TaskStatus& user);
  ~ActAs();
  ActAs(const ActAs&) = delete;
  ActAs& operator=(const ActAs&) = delete;

  bool succeeded() const { return succeeded_; }

 private:
  std::vector<gid_t> groups_;
  CapabilitySets capabilities_{};
  bool changed_ = false;
  bool succeeded_ = false;
};

// Turns a ReaderProcess into that user for good, without capabilities, and inside `user_namespace` if it may enter.
// A FUSE mount serves no one else, not even root: it wants all six ids of whoever mounted it or, with allow_other, a
// process in its user namespace. After a failure the process must read nothing more.
bool BecomeUser(const TaskStatus& user, const UniqueFd& user_namespace);

}  // namespace torchbpf
