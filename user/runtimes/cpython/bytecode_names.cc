#include "runtimes/cpython/bytecode_names.h"

#include <algorithm>

namespace torchbpf::python {
namespace {

constexpr size_t kLongestGetter = 16;

bool LoadsARoot(const Instruction& instruction) {
  return instruction.operand == Operand::kVariable || instruction.operand == Operand::kCell ||
         instruction.operand == Operand::kGlobal;
}

}  // namespace

std::vector<NamedPath> PathsIn(const Instructions& instructions) {
  // In `(one if flag else two).size`, a jump leads to the attribute, which is then of either.
  std::vector<bool> jumped_to(instructions.size());
  for (const Instruction& instruction : instructions) {
    if (instruction.target != kNowhere) jumped_to[instruction.target] = true;
  }
  std::vector<NamedPath> paths;
  bool open = false;
  for (int index = 0; index < std::ssize(instructions); ++index) {
    const Instruction& instruction = instructions[index];
    open = open && !jumped_to[index];
    if (instruction.first_variable != kNowhere) {
      paths.push_back({index, Operand::kVariable, instruction.first_variable});
    }
    if (LoadsARoot(instruction)) {
      paths.push_back({index, instruction.operand, instruction.name});
      open = true;
    } else if (open && instruction.operand == Operand::kAttribute) {
      paths.back().attributes.push_back(instruction.name);
    } else if (instruction.operand != Operand::kNothing) {
      open = false;
    }
  }
  return paths;
}

std::optional<Getter> GetterIn(const Instructions& instructions) {
  if (instructions.size() > kLongestGetter) return std::nullopt;
  Instructions left = instructions;
  std::erase_if(left, [](const Instruction& one) { return one.operand == Operand::kNothing; });
  auto next = left.begin();
  const auto takes = [&](Operand operand) { return next != left.end() && next->operand == operand; };
  Getter getter;
  if (takes(Operand::kGlobal)) getter.function = (next++)->name;
  if (!takes(Operand::kVariable) || next->name != 0 || next->first_variable != kNowhere) return std::nullopt;
  for (++next; takes(Operand::kAttribute); ++next) getter.attributes.push_back(next->name);
  const bool calls = takes(Operand::kCall);
  while (takes(Operand::kCall)) ++next;
  if (calls != (getter.function != kNowhere) || getter.attributes.empty()) return std::nullopt;
  return next != left.end() && next->flow == Flow::kReturn ? std::optional(getter) : std::nullopt;
}

}  // namespace torchbpf::python
