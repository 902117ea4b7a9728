// Passes on to a job the signals that are sent to us, unless the job has got them as well.
//
// The job stays in our process group, where a terminal and `kill -9 -PGID` reach it. Nothing in a signal says whether
// it was sent to one process, a group or a whole cgroup. So a third process, which no one has reason to single out,
// tells us of the signals that it gets.
#pragma once

#include <poll.h>

#include <array>
#include <csignal>
#include <deque>

#include "base/files.h"
#include "torchbpf/nanos.h"

namespace torchbpf {

class SignalRelay {
 public:
  // All signals have to be blocked by now. It forks, so we must have one thread.
  explicit SignalRelay(int job);

  // Call Update when one of these can be read, and after `patience` in any case.
  std::array<pollfd, 2> inputs() const { return {{{own_.get(), POLLIN, 0}, {witness_.get(), POLLIN, 0}}}; }
  Nanos patience() const;
  void Update();

  // Once the job has been reaped, its pid may be another's.
  void ForgetJob() { job_ = 0; }

  int stops_asked() const { return stops_asked_; }  // How many of SIGINT, SIGTERM and SIGHUP have come.
  bool any_received() const { return any_received_; }
  // Whether we were asked to stop, as by Ctrl-Z, and have not been asked to go on since.
  bool told_to_suspend() const { return told_to_suspend_; }

 private:
  struct Sent {
    uint32_t number = 0;
    uint32_t sender = 0;
    Nanos time = 0;
  };

  int job_;
  UniqueFd own_;
  UniqueFd witness_;
  int witness_pid_ = 0;
  std::deque<Sent> received_;
  std::deque<Sent> witnessed_;
  int stops_asked_ = 0;
  bool any_received_ = false;
  bool told_to_suspend_ = false;
};

}  // namespace torchbpf
