// Decides when the syscall programs are attached. They slow every syscall of the host, so that is only while some
// thread is in doubt, for a bounded time, and then not again for a while.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "capture/capturer.h"

namespace torchbpf {

class Spells {
 public:
  explicit Spells(Nanos threshold) : threshold_(threshold) {}

  // After each look.
  void Update(const Look& look, const std::vector<Doubt>& doubts);

  bool on() const { return started_.has_value(); }
  Nanos total(Nanos now) const { return spent_ + now - started_.value_or(now); }

 private:
  bool Settled(const Look& look, const Doubt& doubt) const;

  Nanos threshold_;
  std::optional<Nanos> started_;
  Nanos rest_until_ = 0;
  Nanos spent_ = 0;
  std::map<int, Doubt> asked_;  // By tid, as each stood when its spell began.
  std::set<int> open_;
  std::set<uint64_t> plain_sleeps_;  // Places that a spell has shown to poll for nothing.
};

}  // namespace torchbpf
