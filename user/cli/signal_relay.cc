#include "cli/signal_relay.h"

#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

#include "base/text.h"
#include "base/time.h"
#include "target/proc_text.h"

namespace torchbpf {
namespace {

// A scheduler signals the processes of a job one after another.
constexpr Nanos kWitnessedWithin = 250 * kMillisecond;
constexpr Nanos kWitnessGetsACpuWithin = 5 * kSecond;
constexpr Nanos kWitnessKeptFor = kSecond;

UniqueFd AllSignals() {
  sigset_t all;
  sigfillset(&all);
  return UniqueFd(signalfd(-1, &all, SFD_CLOEXEC | SFD_NONBLOCK));
}

bool HasPendingSignals(int pid) {
  const std::string status = ReadFile(ProcPath(pid, "status"), 1 << 20).value_or("");
  return absl::StrContains(status, "ShdPnd:") && !absl::StrContains(status, "ShdPnd:\t0000000000000000");
}

[[noreturn]] void Witness(int relay) {
  // `pkill torchbpf` must not find it, or that would pass for a signal to everyone.
  const size_t title = ReadFile("/proc/self/cmdline", 1 << 24).value_or("").size();
  std::memset(program_invocation_name, 0, title);
  prctl(PR_SET_NAME, "signal-witness");
  const UniqueFd signals = AllSignals();
  for (std::array<pollfd, 2> polled = {{{relay, POLLIN, 0}, {signals.get(), POLLIN, 0}}}; polled[0].revents == 0;) {
    poll(polled.data(), polled.size(), -1);
    for (signalfd_siginfo info{}; read(signals.get(), &info, sizeof info) == sizeof info;) {
      send(relay, &info, sizeof info, MSG_NOSIGNAL);
    }
  }
  _exit(0);
}

}  // namespace

// Without a witness, every signal is passed on.
SignalRelay::SignalRelay(int job) : job_(job), own_(AllSignals()) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends.data()) != 0) return;
  witness_pid_ = fork();
  if (witness_pid_ == 0) {
    close(ends[0]);
    Witness(ends[1]);
  }
  close(ends[1]);
  witness_ = UniqueFd(ends[0]);
}

Nanos SignalRelay::patience() const {
  return received_.empty() ? kSecond : std::max<Nanos>(received_.front().time + kWitnessedWithin - MonotonicNow(), 0);
}

void SignalRelay::Update() {
  const Nanos now = MonotonicNow();
  std::erase_if(witnessed_, [&](const Sent& other) { return now - other.time > kWitnessKeptFor; });
  signalfd_siginfo info{};
  while (read(own_.get(), &info, sizeof info) == sizeof info) {
    const auto number = static_cast<int>(info.ssi_signo);
    // A write of our own can raise one too.
    if (number == SIGCHLD || std::cmp_equal(info.ssi_pid, getpid())) continue;
    received_.push_back({info.ssi_signo, info.ssi_pid, now});
    any_received_ = true;
    stops_asked_ += static_cast<int>(number == SIGINT || number == SIGTERM || number == SIGHUP);
    told_to_suspend_ =
        number == SIGTSTP || number == SIGTTIN || number == SIGTTOU || (told_to_suspend_ && number != SIGCONT);
  }
  const bool witness_is_behind = !received_.empty() && witness_ && HasPendingSignals(witness_pid_);
  ssize_t size = 0;
  while ((size = read(witness_.get(), &info, sizeof info)) == sizeof info) {
    witnessed_.push_back({info.ssi_signo, info.ssi_pid, now});
  }
  if (size == 0) witness_ = {};

  // In order. A job that has left our group has not got what was sent to that.
  for (; !received_.empty(); received_.pop_front()) {
    const Sent& own = received_.front();
    const auto twin = std::ranges::find_if(
        witnessed_, [&](const Sent& other) { return other.number == own.number && other.sender == own.sender; });
    const bool to_all = twin != witnessed_.end();
    if (!to_all && now < own.time + (witness_is_behind ? kWitnessGetsACpuWithin : kWitnessedWithin)) break;
    if (to_all) witnessed_.erase(twin);
    if (job_ != 0 && (!to_all || getpgid(job_) != getpgrp())) kill(job_, static_cast<int>(own.number));
  }
}

}  // namespace torchbpf
