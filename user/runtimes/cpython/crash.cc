#include "runtimes/cpython/crash.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/secrets.h"
#include "target/other_processes.h"

namespace torchbpf::python {
namespace {

constexpr size_t kMaxMessageSize = 200;
constexpr size_t kMaxNativeMessageSize = 400;  // It may begin with a long path.
constexpr size_t kMaxTracebackSize = 1 << 20;

// The interpreter keeps an exception that reached the top. One that became a SystemExit may still be being handled.
std::string InMemory(Interpreter& python, const PyThread* main) {
  Address error = python.ModuleGlobal("sys", "last_value");
  if (error == 0 && main != nullptr) error = ExceptionBeingHandled(python, *main);
  if (python.objects().TypeName(error) == "SystemExit") {
    error = python.memory().Follow(error, python.layout().exception_context);
  }
  return DescribeException(python, error);
}

std::string Shortened(absl::string_view error, size_t size = kMaxMessageSize) {
  return MaskSecrets(error.substr(0, error.find('\n'))).substr(0, size);
}

// The first line after the frames that `traceback` begins in.
std::string ErrorAfterFrames(absl::string_view traceback) {
  for (const absl::string_view line : absl::StrSplit(traceback, '\n')) {
    if (!StartsWithAny(line, {" ", "Traceback "})) return Shortened(line);
  }
  return "";
}

// mp.spawn catches the exception, and leaves the traceback's text in a file whose name is the child's last argument.
std::string SavedBySpawn(Interpreter& python, const PyThread& main) {
  Objects& objects = python.objects();
  const PyFrame* start = main.Find(StartsProcess);
  const Address process = start != nullptr ? python.frames().Local(*start, "self") : 0;
  const std::vector<Address> arguments = objects.Elements(objects.Attribute(process, "_args"));
  const std::string path = arguments.empty() ? "" : objects.String(arguments.back());
  if (!absl::StartsWith(Basename(path), "pytorch-errorfile")) return "";
  const std::string text = python.process().target->ReadJobFile(main.view->tid(), path, kMaxTracebackSize);
  const size_t last_frame = text.rfind("\n  File \"");
  return last_frame != std::string::npos ? ErrorAfterFrames(absl::string_view(text).substr(last_frame + 1)) : "";
}

// What the C++ runtime prints before it aborts: the exception's type, and on a later line its message.
std::string LastTermination(absl::string_view log) {
  constexpr absl::string_view kWhat = "  what():  ";
  const size_t start = log.rfind("terminate called ");
  if (start == absl::string_view::npos) return "";
  log.remove_prefix(start);
  if (!absl::ConsumePrefix(&log, "terminate called after throwing an instance of '")) return Shortened(log);
  const size_t what = log.find(kWhat);
  return Shortened(
      absl::StrCat(log.substr(0, log.find_first_of("'\n")),
                   what != absl::string_view::npos ? absl::StrCat(": ", log.substr(what + kWhat.size())) : ""),
      kMaxNativeMessageSize);
}

// PyTorch begins each line of a rank's traceback with its number.
std::string LastTraceback(absl::string_view log, std::optional<int> rank) {
  const std::string own = rank ? absl::StrCat("[rank", *rank, "]: ") : "";
  const std::string prefix = absl::StrContains(log, own + "Traceback ") ? own : "";
  std::string lines = "\n";
  for (absl::string_view line : absl::StrSplit(log, '\n')) {
    if (prefix.empty() ? !absl::StartsWith(line, "[rank") : absl::ConsumePrefix(&line, prefix)) {
      absl::StrAppend(&lines, line, "\n");
    }
  }
  const size_t start = lines.rfind("\nTraceback ");
  return start != std::string::npos ? ErrorAfterFrames(absl::string_view(lines).substr(start + 1)) : "";
}

}  // namespace

bool LeavesAnError(const Ending& ending) {
  return ending == Ending{GoneReason::kKilled, SIGABRT} || ending == Ending{GoneReason::kExitedWithStatus, 1};
}

std::string LastErrorInLog(absl::string_view log, const Exit& exit) {
  return exit.ending.reason == GoneReason::kKilled ? LastTermination(log) : LastTraceback(log, exit.rank);
}

std::string DescribeException(Interpreter& python, Address error) {
  Objects& objects = python.objects();
  if (!objects.IsException(error)) return "";
  std::string message;
  // An OSError's first argument is a number, and a URLError's is another exception.
  for (Address argument : objects.Elements(python.memory().Follow(error, python.layout().exception_arguments), 2)) {
    if (objects.IsException(argument)) {
      const std::vector<Address> inner =
          objects.Elements(python.memory().Follow(argument, python.layout().exception_arguments), 2);
      argument = inner.empty() ? 0 : inner.back();
    }
    if (message.empty()) message = objects.String(argument);
  }
  return Shortened(absl::StrCat(objects.TypeName(error), message.empty() ? "" : ": ", message));
}

Address ExceptionBeingHandled(Interpreter& python, const PyThread& thread) {
  const Address handling = python.memory().Follow(thread.state, python.layout().thread_handling);
  const Address error = python.memory().Follow(handling, python.layout().handling_value);
  return python.objects().IsException(error) ? error : 0;
}

std::vector<ThreadCrash> CrashesInLog(Interpreter& python) {
  constexpr size_t kEndOfLog = 256 << 10;
  const ProcessView& process = python.process();
  const std::string path = PathOfDescriptor(*process.target, process.live_tid(), STDERR_FILENO);
  if (!absl::StartsWith(path, "/") || absl::StartsWith(path, "/dev/")) return {};
  const std::string log = process.target->ReadEndOfJobFile(process.live_tid(), path, kEndOfLog);
  const std::vector<absl::string_view> parts = absl::StrSplit(log, "Exception in thread ");
  std::vector<ThreadCrash> crashes;
  for (size_t i = 1; i < parts.size(); ++i) {
    const size_t end = parts[i].find(":\nTraceback ");
    if (end > kMaxMessageSize) continue;
    crashes.push_back({std::string(parts[i].substr(0, end)), ErrorAfterFrames(parts[i].substr(end + 2))});
  }
  return crashes;
}

std::string FatalException(Interpreter& python) {
  const PyThread* main = python.MainThread();
  std::string error = InMemory(python, main);
  if (error.empty() && main != nullptr) error = SavedBySpawn(python, *main);
  return error;
}

}  // namespace torchbpf::python
