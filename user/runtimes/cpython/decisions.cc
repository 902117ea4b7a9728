#include "runtimes/cpython/decisions.h"

#include <algorithm>
#include <set>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/numbers.h"
#include "base/paths.h"
#include "base/secrets.h"
#include "rules/rules.h"
#include "runtimes/cpython/bytecode_arms.h"
#include "runtimes/cpython/bytecode_paths.h"
#include "runtimes/cpython/user_functions.h"
#include "runtimes/cpython/values.h"

namespace torchbpf::python {
namespace {

constexpr size_t kMaxDecisions = 128;
constexpr size_t kMaxInstructionsOfAll = 20'000;
constexpr size_t kMaxLinesDecided = 8;
constexpr int kCallsToACollective = 4;

struct UserFunction {
  Address code = 0;
  std::string name;
  Instructions instructions;
  std::vector<std::pair<std::string, int>> names;  // Each global and attribute, with its line.
  std::set<int> collectives;
};

// The names under which the user's code has imported libraries, but for those that communicate. What it takes from
// them, such as torch.save or torch.gather, only shares its name with a collective or with a function of the user's.
absl::flat_hash_set<Address> OtherLibraries(const ProcessView& process, Objects& objects,
                                            std::span<const PyFrame> stack) {
  absl::flat_hash_set<Address> names;
  absl::flat_hash_set<Address> seen;
  for (const PyFrame& frame : stack) {
    const Address globals = objects.memory().Follow(frame.address, objects.layout().frame_globals);
    if (!process.IsUserSource(frame.file) || !seen.insert(globals).second) continue;
    for (const auto& [name, value] : objects.DictItems(globals)) {
      if (objects.TypeName(value) != "module") continue;
      const std::string& file = objects.String(objects.Attribute(value, "__file__"));
      if (file.empty() ||
          (!process.IsUserSource(file) && !ContainsAny(file, {"/distributed/", "/comm/", "/horovod/"}))) {
        names.insert(name);
      }
    }
  }
  return names;
}

UserFunction Decode(Objects& objects, Address code, const absl::flat_hash_set<Address>& libraries) {
  UserFunction function{code, objects.String(objects.memory().Follow(code, objects.layout().code_name)),
                        ReadInstructions(objects, code).value_or(Instructions())};
  const std::vector<Address> names = objects.Elements(objects.memory().Follow(code, objects.layout().code_names));
  const Instruction* before = nullptr;
  for (const Instruction& one : function.instructions) {
    if (one.operand == Operand::kNothing) continue;
    const Instruction* owner = one.operand == Operand::kAttribute ? before : nullptr;
    before = &one;
    if ((one.operand != Operand::kGlobal && one.operand != Operand::kAttribute) || one.name >= std::ssize(names)) {
      continue;
    }
    if (owner != nullptr && owner->operand == Operand::kGlobal && owner->name < std::ssize(names) &&
        libraries.contains(names[owner->name])) {
      continue;
    }
    const std::string& name = objects.String(names[one.name]);
    function.names.emplace_back(name, one.line);
    if (owner != nullptr && owner->operand == Operand::kVariable && owner->name == 0) {
      function.names.emplace_back("self." + name, one.line);
    }
  }
  return function;
}

void FindCollectives(const Rules& rules, std::span<const PyFrame> stack, std::vector<UserFunction>& functions) {
  const std::vector<std::string>& listed = rules.NamesIn(NameList::kCollectiveCalls);
  absl::flat_hash_set<absl::string_view> leading(listed.begin(), listed.end());
  for (int round = 0; round < kCallsToACollective; ++round) {
    for (UserFunction& function : functions) {
      for (const PyFrame& frame : stack) {
        if (frame.code == function.code) function.collectives.insert(frame.line);
      }
      for (const auto& [name, line] : function.names) {
        if (leading.contains(name)) function.collectives.insert(line);
      }
      if (!function.collectives.empty()) leading.insert(function.name);
    }
  }
}

// cloudpickle sends a script's functions without their file's name, which a frame then has from elsewhere.
std::string FileOfCode(Objects& objects, std::span<const PyFrame> stack, Address code) {
  const auto file_of = [&](Address one) {
    return objects.String(objects.memory().Follow(one, objects.layout().code_file));
  };
  const auto sent =
      std::ranges::find_if(stack, [&](const PyFrame& frame) { return file_of(frame.code) == kPickledFile; });
  return file_of(code) == kPickledFile && sent != stack.end() ? sent->file : file_of(code);
}

}  // namespace

std::vector<Interned<Decision>> ReadDecisions(const ProcessView& process, Objects& objects, Frames& frames,
                                              std::span<const PyFrame> stack, std::span<const Address> instances,
                                              const std::set<std::string>& sites, const LineReader& text_of) {
  const auto is_users = [&](const std::string& file) { return process.IsUserSource(file); };
  const absl::flat_hash_set<Address> libraries = OtherLibraries(process, objects, stack);
  std::vector<UserFunction> functions;
  for (size_t decoded = 0; const Address code : UserFunctionsAround(objects, stack, instances, is_users)) {
    if (decoded < kMaxInstructionsOfAll) {
      decoded += functions.emplace_back(Decode(objects, code, libraries)).instructions.size();
    }
  }
  for (UserFunction& function : functions) {
    const std::string file = absl::StrCat(Basename(FileOfCode(objects, stack, function.code)), ":");
    for (auto site = sites.lower_bound(file); site != sites.end() && absl::StartsWith(*site, file); ++site) {
      int line = 0;
      const bool own = absl::SimpleAtoi(site->substr(file.size()), &line) &&
                       std::ranges::count(function.instructions, line, &Instruction::line) > 0;
      if (own) function.collectives.insert(line);
    }
  }
  FindCollectives(process.classifier->rules(), stack, functions);
  std::vector<Interned<Decision>> decisions;
  for (const UserFunction& function : functions) {
    const std::string file = FileOfCode(objects, stack, function.code);
    std::map<int, Decision> by_line = ArmsIn(function.instructions);
    for (Decision& deciding : DecisionsOn(function.instructions, function.collectives)) {
      deciding.collectives.resize(std::min(deciding.collectives.size(), kMaxLinesDecided));
      Decision& decision = by_line[deciding.line];
      deciding.arms = std::move(decision.arms);
      decision = std::move(deciding);
    }
    for (auto& [line, decision] : by_line) {
      if (decisions.size() == kMaxDecisions) return decisions;
      decision.file = MaskSecretsInCodePath(file);
      decision.function = function.name;
      if (!decision.collectives.empty() || std::ranges::any_of(decision.arms, &Arm::ran)) {
        decision.source = text_of(file, function.name, function.code, line);
        decision.uses = PathsOnLine(frames, objects, function.code, function.instructions, line);
        // A `with` and a `finally` have handlers too, and the match of an `except` is a test.
        if (absl::StartsWith(decision.source, "except")) {
          decision.kind = BranchKind::kHandler;
        } else if (decision.kind == BranchKind::kHandler || StartsWithAny(decision.source, {"with ", "async with "})) {
          continue;
        }
      }
      decisions.push_back(std::make_shared<const Decision>(std::move(decision)));
    }
  }
  return decisions;
}

}  // namespace torchbpf::python
