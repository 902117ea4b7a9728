#include "runtimes/cpython/crash.h"

#include <algorithm>

#include "absl/strings/str_split.h"
#include "base/secrets.h"
#include "process/target_files.h"

namespace torchbpf::python {
namespace {

constexpr size_t kMaxMessageSize = 200;
constexpr size_t kMaxTracebackSize = 1 << 20;

// The interpreter keeps an exception that reached the top. One that became a SystemExit may still be being handled.
std::string InMemory(Interpreter& python, const PyThread* main) {
  Objects& objects = python.objects();
  Memory& memory = python.memory();
  const Layout& layout = python.layout();
  Address error = python.ModuleGlobal("sys", "last_value");
  if (error == 0 && main != nullptr) {
    error = memory.Follow(memory.Follow(main->state, layout.thread_handling), layout.handling_value);
  }
  if (objects.TypeName(error) == "SystemExit") error = memory.Follow(error, layout.exception_context);
  if (IsOneOf(objects.TypeName(error), {"", "NoneType"})) return "";
  const std::vector<Address> arguments = objects.Elements(memory.Follow(error, layout.exception_arguments));
  const std::string message = arguments.empty() ? "" : objects.String(arguments[0]);
  return absl::StrCat(objects.TypeName(error), message.empty() ? "" : ": ", message);
}

// mp.spawn catches the exception, and leaves the traceback's text in a file whose name is the child's last argument.
std::string SavedBySpawn(Interpreter& python, const PyThread& main) {
  Objects& objects = python.objects();
  const PyFrame* start = main.Find("/multiprocessing/process.py", {"_bootstrap"});
  const Address process = start != nullptr ? python.frames().Local(*start, "self") : 0;
  const std::vector<Address> arguments = objects.Elements(objects.Attribute(process, "_args"));
  const std::string path = arguments.empty() ? "" : objects.String(arguments.back());
  if (!absl::StartsWith(Basename(path), "pytorch-errorfile")) return "";
  const std::string text = ReadAsProcess(main.view->tid(), path, kMaxTracebackSize);
  const size_t last_frame = text.rfind("\n  File \"");
  if (last_frame == std::string::npos) return "";
  for (const absl::string_view line : absl::StrSplit(absl::string_view(text).substr(last_frame + 1), '\n')) {
    if (!absl::StartsWith(line, " ")) return std::string(line);
  }
  return "";
}

}  // namespace

std::string FatalException(Interpreter& python) {
  const PyThread* main = python.MainThread();
  std::string error = InMemory(python, main);
  if (error.empty() && main != nullptr) error = SavedBySpawn(python, *main);
  return MaskSecrets(error.substr(0, std::min(error.find('\n'), kMaxMessageSize)));
}

}  // namespace torchbpf::python
