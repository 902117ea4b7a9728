#include "base/subprocess.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/time.h"

namespace torchbpf {
namespace {

constexpr size_t kErrorsKept = 600;
constexpr size_t kErrorLinesKept = 2;
constexpr int kPollMs = 50;

struct Stream {
  UniqueFd end;
  std::string text;

  // Takes what there is now. False if that is nothing.
  bool Read() {
    std::array<char, 32768> buffer;
    const ssize_t size = end ? read(end.get(), buffer.data(), buffer.size()) : -1;
    if (size == 0) end = {};
    if (size > 0) text.append(buffer.data(), size);
    return size > 0;
  }

  void TakeLines(const std::function<void(absl::string_view line)>& on_line) {
    size_t start = 0;
    for (size_t end = 0; (end = text.find('\n', start)) != std::string::npos; start = end + 1) {
      on_line(absl::string_view(text).substr(start, end - start));
    }
    text.erase(0, start);
  }
};

absl::StatusOr<int> SpawnPiped(const std::vector<std::string>& command, Stream& output, Stream& errors) {
  std::vector<UniqueFd> theirs;
  for (Stream* stream : {&output, &errors}) {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) return ErrnoStatus(errno);
    stream->end = UniqueFd(ends[0]);
    theirs.emplace_back(ends[1]);
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
  }
  const UniqueFd nothing(open("/dev/null", O_RDONLY | O_CLOEXEC));
  if (!nothing) return ErrnoStatus(errno);
  return Spawn(command, {.streams = {nothing.get(), theirs[0].get(), theirs[1].get()}, .own_session = true});
}

// SIGTERM comes first, so that srun can take its step along.
void End(int pid) {
  for (const int signal : {SIGTERM, SIGKILL}) {
    kill(-pid, signal);
    for (const Nanos deadline = MonotonicNow() + kSecond; MonotonicNow() < deadline; SleepFor(10 * kMillisecond)) {
      if (waitpid(pid, nullptr, WNOHANG) != 0) return;
    }
  }
}

std::string LastLines(const std::string& text) {
  std::vector<absl::string_view> lines = absl::StrSplit(text, absl::ByAnyChar("\r\n"), absl::SkipWhitespace());
  if (lines.size() > kErrorLinesKept) lines.erase(lines.begin(), lines.end() - kErrorLinesKept);
  return absl::StrJoin(lines, " ");
}

// Each of our descriptors that the child gets, with its number there.
std::vector<std::pair<int, int>> StreamsOf(const SpawnOptions& options) {
  std::vector<std::pair<int, int>> streams;
  for (const int fd : {STDOUT_FILENO, STDERR_FILENO, STDIN_FILENO}) {
    if (options.streams.at(fd) >= 0) streams.emplace_back(options.streams.at(fd), fd);
  }
  if (options.fourth_stream >= 0) streams.emplace_back(options.fourth_stream, STDERR_FILENO + 1);
  return streams;
}

// posix_spawn cannot change the user.
absl::StatusOr<int> SpawnAs(const Identity& user, const SpawnOptions& options, char** arguments, char** environment) {
  constexpr int kCannotExecute = 126;
  const int pid = fork();
  if (pid < 0) return ErrnoStatus(errno);
  if (pid > 0) return pid;
  options.own_session ? setsid() : setpgid(0, 0);
  for (const auto& [ours, theirs] : StreamsOf(options)) {
    dup2(ours, theirs);
    fcntl(theirs, F_SETFD, 0);
  }
  for (int number = 1; number < NSIG; ++number) std::signal(number, SIG_DFL);
  const sigset_t none{};
  sigprocmask(SIG_SETMASK, &none, nullptr);
  if (user.Assume()) execve(arguments[0], arguments, environment);
  _exit(kCannotExecute);
}

}  // namespace

absl::StatusOr<int> Spawn(std::vector<std::string> command, SpawnOptions options) {
  std::vector<char*> arguments(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) arguments[i] = command[i].data();
  std::vector<char*> environment;
  if (options.user) std::ranges::copy(options.user->variables, std::back_inserter(options.variables));
  environment.reserve(options.variables.size());
  for (std::string& variable : options.variables) environment.push_back(variable.data());
  for (char** variable = environ; *variable != nullptr; ++variable) {
    const auto replaces = [&](absl::string_view own) {
      return absl::StartsWith(*variable, own.substr(0, own.find('=') + 1));
    };
    if (std::ranges::none_of(options.variables, replaces)) environment.push_back(*variable);
  }
  environment.push_back(nullptr);
  if (options.user) return SpawnAs(*options.user, options, arguments.data(), environment.data());

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const auto& [ours, theirs] : StreamsOf(options)) posix_spawn_file_actions_adddup2(&actions, ours, theirs);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t all;
  sigfillset(&all);
  posix_spawnattr_setsigdefault(&attributes, &all);
  const sigset_t none{};
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, (options.own_session ? POSIX_SPAWN_SETSID : POSIX_SPAWN_SETPGROUP) |
                                            POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);
  pid_t pid = 0;
  const int error = posix_spawnp(&pid, arguments[0], &actions, &attributes, arguments.data(), environment.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return ErrnoStatus(error);
  return pid;
}

absl::StatusOr<std::string> OutputOf(const std::vector<std::string>& command, const Limits& limits) {
  Stream output;
  Stream errors;
  const absl::StatusOr<int> pid = SpawnPiped(command, output, errors);
  if (!pid.ok()) return absl::NotFoundError(absl::StrCat("cannot run ", command[0], ": ", pid.status().message()));
  const Nanos deadline = MonotonicNow() + limits.time;
  int status = 0;
  // What it has left running may keep the pipes open, as ssh's connection sharing does.
  for (bool ended = false;;) {
    const bool more_output = output.Read();
    if (limits.on_line) output.TakeLines(limits.on_line);
    const bool more = errors.Read() || more_output;
    if (errors.text.size() > kErrorsKept) errors.text.erase(0, errors.text.size() - kErrorsKept);
    if (ended && !more) break;
    const absl::Status excess =
        limits.cancelled()                   ? absl::CancelledError("interrupted")
        : output.text.size() > limits.output ? absl::ResourceExhaustedError("its answer is too large")
        : MonotonicNow() > deadline ? absl::DeadlineExceededError("no answer within " + FormatDuration(limits.time))
                                    : absl::OkStatus();
    if (!excess.ok()) {
      if (!ended) End(*pid);
      return excess;
    }
    ended = ended || waitpid(*pid, &status, WNOHANG) != 0;
    std::array<pollfd, 2> polled = {{{output.end.get(), POLLIN, 0}, {errors.end.get(), POLLIN, 0}}};
    if (!more && !ended) poll(polled.data(), polled.size(), output.end || errors.end ? kPollMs : 1);
  }
  if (status == 0) return std::move(output.text);
  const std::string said = LastLines(errors.text);
  return absl::UnknownError(!said.empty() ? said : absl::StrCat(command[0], " failed, and gave no reason"));
}

}  // namespace torchbpf
