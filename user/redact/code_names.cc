#include "redact/code_names.h"

#include "absl/strings/str_split.h"
#include "base/paths.h"
#include "base/text.h"

namespace torchbpf {
namespace {

struct ShownPath {
  std::string path;
  bool is_public = false;  // And so are the names of its functions.
};

// "numpy" for numpy, numpy.py and numpy.libs.
absl::string_view TopNameOf(absl::string_view path) { return path.substr(0, path.find_first_of("./")); }

// "python3.12/queue.py", or nothing.
absl::string_view PublicPartOfStandardLibrary(absl::string_view path, Phrases& phrases) {
  const size_t start = path.rfind("/python3");
  if (start == absl::string_view::npos) return "";
  path.remove_prefix(start + 1);
  const std::pair<absl::string_view, absl::string_view> parts = absl::StrSplit(path, absl::MaxSplits('/', 1));
  return phrases.Keeps("python", parts.first) && phrases.Keeps("standard_module", TopNameOf(parts.second)) ? path : "";
}

// `name` is what to call the file if its folder is private.
ShownPath ShowPath(absl::string_view path, bool user, absl::string_view name, const Classifier& classifier,
                   Phrases& phrases) {
  const absl::string_view root = user ? kRedactedUserFolder : "";
  const std::string hidden = absl::StrCat("/", phrases.Rewritten("name", absl::StrCat(Dirname(path), "/")), "/", name);
  const bool stays_inside = !absl::StrContains(path, "/../");
  if (const absl::string_view folder = classifier.PackageOf(path); !folder.empty()) {
    const absl::string_view package = Basename(folder);
    // A folder of the user's that is not installed may happen to be called "datasets".
    const bool installed = !user || !InstalledPackageOf(path, {}).empty();
    if (installed && stays_inside && phrases.Keeps("package", TopNameOf(package))) {
      return {absl::StrCat(root, "/site-packages/", package, path.substr(folder.size())), true};
    }
    return {absl::StrCat(root, "/site-packages/", phrases.Rewritten("name", absl::StrCat(package, "/")), hidden)};
  }
  if (!IsStandardLibrary(path)) return {absl::StrCat(user ? root : "/usr/lib", hidden)};
  const absl::string_view part = stays_inside ? PublicPartOfStandardLibrary(path, phrases) : "";
  return {absl::StrCat(root, "/usr/lib/", part.empty() ? "python3" + hidden : std::string(part)), !part.empty()};
}

ShownPath ShowSource(const std::string& path, Classifier& classifier, Phrases& phrases) {
  if (path.empty()) return {};
  if (path[0] != '<') {
    return ShowPath(path, classifier.IsUserSource(path), phrases.Rewritten("file", path), classifier, phrases);
  }
  const std::string shown = phrases.Rewritten("no_file", path);
  return {shown, shown == path && IsStandardLibrary(path)};
}

ShownPath ShowBinary(const std::string& path, const Classifier& classifier, Phrases& phrases) {
  if (path.empty() || path == "[vdso]") return {path, !path.empty()};
  const std::string name = phrases.Rewritten("binary", Basename(path));
  ShownPath shown = ShowPath(path, IsUserBinary(path, classifier.user_code()), name, classifier, phrases);
  shown.is_public = shown.is_public || (!name.empty() && name == Basename(path));
  return shown;
}

}  // namespace

void RedactCodeNames(const Frame& frame, Classifier& classifier, Phrases& phrases, Frame& redacted) {
  const ShownPath source = ShowSource(frame.file, classifier, phrases);
  const ShownPath binary = ShowBinary(frame.module, classifier, phrases);
  redacted.file = source.path;
  redacted.module = binary.path;
  if (!(frame.python ? source : binary).is_public) {
    redacted.function = phrases.Rewritten(frame.python ? "python_function" : "native_function", frame.function);
    redacted.scope = phrases.Rewritten("name", frame.scope);
    return;
  }
  redacted.function = frame.function;
  redacted.scope = frame.scope;
  // The folders in a public library's debug info are those of whoever built it.
  if (!frame.python && !frame.file.empty()) {
    redacted.file = absl::StrCat(classifier.IsUserSource(frame.file) ? "" : "/usr/include/", Basename(frame.file));
  }
}

}  // namespace torchbpf
