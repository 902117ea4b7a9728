// The judge of a job that has stopped on many hosts. See notices.h.
#pragma once

#include <map>
#include <optional>

#include "daemon/notices.h"
#include "monitor/countdown.h"

namespace torchbpf {

struct MergedVerdict {
  Report report;
  Ruling ruling;
  std::set<std::string> members;
  Nanos kill_after = 0;  // The longest of theirs, or 0 if one has none.
};

class HostJudge {
 public:
  // The first two have to outlive it. `now` is when the job was found to have stopped.
  HostJudge(SharedFolder& folder, Notices& notices, Nanos threshold, Nanos now)
      : folder_(folder), notices_(notices), threshold_(threshold), stopped_at_(now) {}

  // For each inspection of this host. It orders no end while `may_confirm` is false. Returns a verdict if there is a
  // new one.
  std::optional<MergedVerdict> OnInspection(Nanos now, bool may_confirm);
  // Of its last attempt to post the notice.
  const absl::Status& trouble() const { return trouble_; }
  void RestartCountdown() { countdown_.Restart(); }

  // An order to end stays in the folder, for the hosts that have yet to read it.
  void Resign();

 private:
  struct Share {
    HostAnswer answer;
    std::optional<Snapshot> snapshot;
  };

  void Ask(Nanos now);
  bool Collect();
  std::optional<MergedVerdict> Judge() const;
  void Conclude(const std::optional<MergedVerdict>& verdict, Nanos now, bool may_confirm);

  SharedFolder& folder_;
  Notices& notices_;
  Nanos threshold_;
  Nanos stopped_at_;
  Notice notice_;
  bool posted_ = false;
  absl::Status trouble_;
  std::optional<Nanos> asked_at_;  // While a question is open.
  Nanos next_question_ = 0;
  std::map<std::string, Share> shares_;  // By member.
  Nanos kill_after_ = 0;
  Countdown countdown_;
};

}  // namespace torchbpf
