#include "rules/rule_files.h"

#include <toml++/toml.h>

#include <algorithm>
#include <stdexcept>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/paths.h"
#include "base/text.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxAttributes = 8;
constexpr size_t kMaxRules = 1024;

[[noreturn]] void Refuse(const toml::source_region& where, absl::string_view problem) {
  throw toml::parse_error(std::string(problem).c_str(), where);
}

// A misspelt key would otherwise turn a rule off without a word.
template <typename Keys = Names>
const toml::table& TableWith(const toml::node& node, const Keys& keys) {
  if (!node.is_table()) Refuse(node.source(), "a table is needed here");
  for (const auto& [key, value] : *node.as_table()) {
    const std::string name(key.str());
    if (std::ranges::find(keys, name) == keys.end()) {
      Refuse(key.source(), absl::StrCat("'", name, "' is not known here. Use one of: ", absl::StrJoin(keys, ", ")));
    }
  }
  return *node.as_table();
}

const std::string& TextOf(const toml::node& node) {
  if (!node.is_string()) Refuse(node.source(), "a string in quotes is needed here");
  return node.as_string()->get();
}

// One value stands for a list of one, and so does [table] for [[table]].
std::vector<const toml::node*> ListOf(const toml::table& table, std::string_view key) {
  const toml::node* node = table.get(key);
  std::vector<const toml::node*> list;
  if (node != nullptr && !node->is_array()) return {node};
  for (size_t i = 0; node != nullptr && i < node->as_array()->size(); ++i) list.push_back(node->as_array()->get(i));
  if (list.size() > kMaxRules) Refuse(node->source(), absl::StrCat("a list may have at most ", kMaxRules, " entries"));
  return list;
}

void AppendTexts(const toml::table& table, std::string_view key, std::vector<std::string>& texts) {
  for (const toml::node* node : ListOf(table, key)) {
    if (TextOf(*node).empty()) Refuse(node->source(), "an empty string names nothing");
    texts.push_back(TextOf(*node));
  }
}

std::string TextAt(const toml::table& table, std::string_view key) {
  return table.contains(key) ? TextOf(*table.get(key)) : "";
}

bool FlagAt(const toml::table& table, std::string_view key) {
  const toml::node* node = table.get(key);
  if (node != nullptr && !node->is_boolean()) Refuse(node->source(), "true or false is needed here");
  return node != nullptr && node->as_boolean()->get();
}

bool IsIdentifier(absl::string_view name) {
  return !name.empty() && std::ranges::all_of(name, [](char letter) {
    return absl::ascii_isalnum(letter) || letter == '_' || !absl::ascii_isascii(letter);
  });
}

AttributePath PathOf(const toml::node& node) {
  AttributePath path = absl::StrSplit(TextOf(node), '.');
  if (path.size() > kMaxAttributes || !std::ranges::all_of(path, IsIdentifier)) {
    Refuse(node.source(), "a variable and its attributes are needed here, such as \"self.worker\"");
  }
  return path;
}

AttributePath PathAt(const toml::table& table, std::string_view key) {
  return table.contains(key) ? PathOf(*table.get(key)) : AttributePath();
}

// Throws toml::parse_error.
class FileReader {
 public:
  FileReader(const RuleFile& file, bool built_in, Rules& rules) : file_(file), built_in_(built_in), rules_(rules) {}

  void Read() {
    const toml::table root = toml::parse(file_.text);
    TableWith(root, {"library", "names", "reads", "frames", "native_frames", "wait", "provides", "task", "work",
                     "collective"});
    for (const toml::node* node : ListOf(root, "library")) ReadLibrary(*node);
    for (const toml::node* node : ListOf(root, "names")) ReadNames(*node);
    for (const toml::node* node : ListOf(root, "reads")) ReadReads(*node);
    for (const toml::node* node : ListOf(root, "frames")) ReadRoles(*node, /*native=*/false);
    for (const toml::node* node : ListOf(root, "native_frames")) ReadRoles(*node, /*native=*/true);
    for (const toml::node* node : ListOf(root, "wait")) ReadWait(*node);
    for (const toml::node* node : ListOf(root, "provides")) ReadProvides(*node);
    for (const toml::node* node : ListOf(root, "task")) ReadTask(*node);
    for (const toml::node* node : ListOf(root, "work")) {
      const toml::table& table = TableWith(*node, {"frame", "result"});
      if (!table.contains("result")) Refuse(node->source(), "this rule needs a 'result'");
      rules_.work.push_back({FramesOf(table), AdviceOf(table, "result")});
    }
    for (const toml::node* node : ListOf(root, "collective")) {
      const toml::table& table = TableWith(*node, {"frame", "advice"});
      if (!table.contains("advice")) Refuse(node->source(), "this rule needs an 'advice'");
      rules_.collectives.push_back({FramesOf(table), AdviceOf(table)});
    }
  }

 private:
  void ReadLibrary(const toml::node& node) {
    const toml::table& table = TableWith(node, {"name", "standard", "copies"});
    library_ = TextAt(table, "name");
    standard_ = FlagAt(table, "standard");
    AppendTexts(table, "copies", copies_);
  }

  void ReadNames(const toml::node& node) {
    const toml::table& table = TableWith(node, kNameLists);
    for (size_t index = 0; index < kNameLists.size(); ++index) {
      AppendTexts(table, kNameLists.at(index), rules_.names.at(index));
    }
  }

  void ReadReads(const toml::node& node) {
    const toml::table& table = TableWith(node, {"frame", "attributes"});
    std::vector<AttributePath> paths;
    for (const toml::node* path : ListOf(table, "attributes")) paths.push_back(PathOf(*path));
    for (const FramePattern& frame : FramesOf(table)) rules_.reads.push_back({frame, paths, OriginOf(node)});
  }

  // With those of the library's copies.
  std::vector<FramePattern> PatternsAt(const toml::table& table, std::string_view key,
                                       std::optional<Location> location = std::nullopt) const {
    const Location installed = built_in_ ? Location::kInstalled : Location::kElsewhere;
    std::vector<FramePattern> patterns;
    for (const toml::node* node : ListOf(table, key)) {
      const auto add = [&](absl::string_view text, Location where) {
        absl::StatusOr<FramePattern> pattern = FramePattern::Parse(text, where);
        if (!pattern.ok()) Refuse(node->source(), pattern.status().message());
        patterns.push_back(*std::move(pattern));
      };
      absl::string_view rest = TextOf(*node);
      add(rest, location.value_or(standard_ ? Location::kStandardLibrary : installed));
      if (!absl::ConsumePrefix(&rest, library_)) continue;
      for (const std::string& copy : copies_) add(absl::StrCat(copy, rest), installed);
    }
    return patterns;
  }

  std::vector<FramePattern> FramesOf(const toml::table& rule) const {
    std::vector<FramePattern> patterns = PatternsAt(rule, "frame");
    if (patterns.empty()) Refuse(rule.source(), "this rule needs a 'frame', such as \"acme.mailbox:Mailbox.take\"");
    return patterns;
  }

  void ReadRoles(const toml::node& node, bool native) {
    const toml::table& table = TableWith(node, kFrameRoleNames);
    for (size_t index = 0; index < kFrameRoleNames.size(); ++index) {
      const auto role = static_cast<FrameRole>(index);
      std::vector<std::string> names;
      if (native) AppendTexts(table, kFrameRoleNames.at(index), names);
      for (const std::string& name : names) rules_.native_frames.emplace_back(name, role);
      if (native) continue;
      for (FramePattern& pattern : PatternsAt(table, kFrameRoleNames.at(index))) {
        rules_.frames.emplace_back(std::move(pattern), role);
      }
    }
  }

  // Our own files give a code, as their words are in advice.toml.
  Advice AdviceOf(const toml::table& rule, std::string_view key = "advice") const {
    const std::string text = TextAt(rule, key);
    return built_in_ || text.empty() ? Advice{text} : Advice{"text", {text}};
  }

  std::string OriginOf(const toml::node& node) const {
    return absl::StrCat(Basename(file_.name), ":", node.source().begin.line);
  }

  // Waits and provisions of one library share their keys, also when they are in different files.
  std::string LibraryOf(const FramePattern& frame) const {
    return !library_.empty() ? library_ : frame.text().substr(0, frame.text().find_first_of(".:"));
  }

  void ReadWait(const toml::node& node) {
    const toml::table& table = TableWith(
        node, {"frame", "object", "what", "expects", "shared", "ended_by", "provider", "key", "advice", "kind"});
    WaitRule rule{.object = PathAt(table, "object"),
                  .kind = WaitKind::kCustom,
                  .what = TextAt(table, "what"),
                  .shared = FlagAt(table, "shared"),
                  .provider = PathAt(table, "provider"),
                  .key = PathAt(table, "key"),
                  .advice = AdviceOf(table),
                  .origin = OriginOf(node)};
    AppendTexts(table, "ended_by", rule.ended_by);
    for (std::string& method : rule.ended_by) {
      method = std::string(absl::StripSuffix(method, "()"));
      if (!IsIdentifier(method)) Refuse(table.get("ended_by")->source(), "a method's name is needed, such as \"put\"");
    }
    if (table.contains("kind")) rule.kind = OpenEnum<WaitKind>::FromName(TextAt(table, "kind"));
    if (table.contains("kind") || rule.shared) {
      if (!built_in_ || !rule.kind.IsKnown()) Refuse(node.source(), "only a built-in rule has 'kind' or 'shared'");
    }
    const std::string expects = TextAt(table, "expects");
    if (!IsOneOf(expects, {"", "answer", "work"})) {
      Refuse(table.get("expects")->source(), R"('expects' is "answer" or "work")");
    }
    using enum WaitRule::Expects;
    rule.expects = expects == "answer" ? kAnswer : expects == "work" ? kWork : kUnknown;
    for (const FramePattern& frame : FramesOf(table)) {
      WaitRule& added = rules_.waits.emplace_back(rule);
      added.frame = frame;
      added.library = LibraryOf(frame);
      if (added.what.empty()) added.what = frame.text().substr(frame.text().find(':') + 1) + "() to return";
    }
  }

  void ReadProvides(const toml::node& node) {
    const toml::table& table = TableWith(node, {"frame", "object", "key"});
    if (table.contains("object") == table.contains("key")) {
      Refuse(node.source(), "this rule needs either an 'object' or a 'key'");
    }
    for (const FramePattern& frame : FramesOf(table)) {
      rules_.provisions.push_back(
          {frame, PathAt(table, "object"), PathAt(table, "key"), LibraryOf(frame), OriginOf(node)});
    }
  }

  void ReadTask(const toml::node& node) {
    const toml::table& table = TableWith(node, {"frame", "what", "instance", "done", "unless", "request", "advice"});
    if (!table.contains("instance")) Refuse(node.source(), "this rule needs an 'instance', such as \"self.step\"");
    TaskRule rule{.what = TextAt(table, "what"),
                  .done = PathAt(table, "done"),
                  .unless = PatternsAt(table, "unless", Location::kElsewhere),
                  .request = FlagAt(table, "request"),
                  .advice = AdviceOf(table)};
    for (const toml::node* path : ListOf(table, "instance")) rule.instance.push_back(PathOf(*path));
    for (const FramePattern& frame : FramesOf(table)) {
      TaskRule& added = rules_.tasks.emplace_back(rule);
      added.frame = frame;
      if (added.what.empty()) {
        added.what = absl::StrCat("one call of ", frame.text().substr(frame.text().find(':') + 1), "()");
      }
    }
  }

  const RuleFile& file_;
  bool built_in_;
  Rules& rules_;
  std::string library_;
  bool standard_ = false;
  std::vector<std::string> copies_;
};

}  // namespace

std::map<std::string, std::string> ParseStrings(absl::string_view text) {
  std::map<std::string, std::string> strings;
  for (const auto& [key, value] : toml::parse(std::string_view(text.data(), text.size()))) {
    strings.emplace(key.str(), value.value_or(""));
  }
  return strings;
}

absl::Status AddRules(const RuleFile& file, bool built_in, Rules& rules) {
  try {
    FileReader(file, built_in, rules).Read();
    return absl::OkStatus();
  } catch (const toml::parse_error& error) {
    return absl::InvalidArgumentError(absl::StrCat(file.name, ":", error.source().begin.line, ": ", error.what()));
  }
}

}  // namespace torchbpf
