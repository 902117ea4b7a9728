#include "cli/supervisor.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/endings.h"
#include "base/packed_text.h"
#include "cli/console.h"

namespace torchbpf {
namespace {

constexpr Nanos kArmedWithin = 30 * kSecond;
constexpr Nanos kLastReportWithin = 10 * kSecond;
constexpr Nanos kAfterASignal = 5 * kSecond;
constexpr Nanos kStepWhileEnding = 200 * kMillisecond;

// Standard error may be a pipe that no one reads.
void SayIfPossible(absl::string_view message) {
  if (pollfd polled{STDERR_FILENO, POLLOUT, 0}; poll(&polled, 1, 0) > 0) Say(message);
}

}  // namespace

void TellSupervisor(int channel, WatcherNews news, const std::vector<absl::string_view>& texts) {
  WriteAll(channel, Pack({static_cast<char>(news) + Pack(texts)})).IgnoreError();
}

void Supervisor::OnNews(absl::string_view packed) {
  const auto news = static_cast<WatcherNews>(packed.at(0));
  std::string hang;
  std::string rest;
  Unpack(packed.substr(1), hang, rest);
  if (news == WatcherNews::kArmed) job_.Release();
  if (news == WatcherNews::kHealth && server_ != nullptr) server_->Publish({hang, rest});
  if (news != WatcherNews::kEndTheJob || ender_) return;
  std::vector<int> pids;
  if (!status_) pids.push_back(job_.pid());
  for (const absl::string_view word : absl::StrSplit(rest, ' ')) {
    if (int pid = 0; absl::SimpleAtoi(word, &pid)) pids.push_back(pid);
  }
  SayIfPossible("ending the job for --kill-after: " + hang);
  ender_.emplace(pids, mark_);
  ending_ = true;
}

void Supervisor::Listen() {
  std::array<char, 65536> buffer;
  const ssize_t size = read(watcher_.channel.get(), buffer.data(), buffer.size());
  if (size <= 0) {
    watcher_.channel = {};
    job_.Release();
    if (server_ != nullptr && !ender_) server_->Abandon();
    return;
  }
  heard_at_ = MonotonicNow();
  absl::string_view rest = received_.append(buffer.data(), size);
  while (const std::optional<absl::string_view> packed = TakePacked(rest)) OnNews(*packed);
  received_.erase(0, received_.size() - rest.size());
}

// As the first process of a container, it reaps orphans too. It leaves the children of a watcher that is a thread.
void Supervisor::Reap() {
  int status = 0;
  for (int pid = 0; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED | __WNOTHREAD)) > 0;) {
    const bool is_job = pid == job_.pid() && !status_;
    if (WIFSTOPPED(status)) {
      // A shell takes the prompt back when its own child stops.
      if (is_job && relay_.told_to_suspend()) raise(SIGSTOP);
    } else if (is_job) {
      status_ = ShellStatus(status);
      relay_.ForgetJob();
      heard_at_ = MonotonicNow();
      const JobNews news = status == 0 ? JobNews::kSucceeded : JobNews::kFailed;
      send(watcher_.channel.get(), &news, 1, MSG_NOSIGNAL);
    } else if (pid == watcher_.pid) {
      watcher_.pid = 0;
      if (status != 0 && !status_) {
        SayIfPossible("the job goes on unwatched: the process that watched it " + DescribeExit(status));
      }
    }
  }
}

void Supervisor::TendEnder() {
  if (!ending_ || !ender_) return;
  const std::vector<int> left = ender_->Update();
  ending_ = !left.empty() && !ender_->is_overdue();
  if (!ending_ && !left.empty()) {
    SayIfPossible(absl::StrCat("SIGKILL has not ended pid ", absl::StrJoin(left, ", "),
                               ", which may be stuck in a driver or a mount. Have this host checked"));
  }
}

void Supervisor::Step() {
  std::array polled = {pollfd{watcher_.channel.get(), POLLIN, 0}, relay_.inputs()[0], relay_.inputs()[1]};
  const Nanos patience = ending_ ? std::min(relay_.patience(), kStepWhileEnding) : relay_.patience();
  poll(polled.data(), polled.size(), static_cast<int>(patience / kMillisecond) + 1);
  relay_.Update();
  if (polled[0].revents != 0) Listen();
  if (relay_.any_received() || MonotonicNow() - started_at_ > kArmedWithin) job_.Release();
  TendEnder();
  Reap();
}

int Supervisor::Run(int kill_status) {
  while (!status_ && !ender_) Step();
  // The watcher may yet learn that another host has ended the job, and has the --on-finding command to wait for.
  const int stops_asked = relay_.stops_asked();
  std::optional<Nanos> told_to_stop_at;
  const auto awaits_watcher = [&] {
    const Nanos now = MonotonicNow();
    if (!told_to_stop_at && relay_.stops_asked() > stops_asked) told_to_stop_at = now;
    return watcher_.channel && now - heard_at_ < kLastReportWithin &&
           now - told_to_stop_at.value_or(now) < kAfterASignal;
  };
  while (ending_ || awaits_watcher()) Step();
  if (watcher_.pid != 0) kill(watcher_.pid, SIGKILL);
  return ender_ ? kill_status : status_.value_or(kill_status);
}

}  // namespace torchbpf
