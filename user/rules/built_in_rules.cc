#include <stdexcept>

#include "rules/rule_files.h"

namespace torchbpf {

const std::shared_ptr<const Rules>& BuiltInRules() {
  static const auto kRules = [] {
    Rules rules;
    const std::vector<RuleFile> files = {
#include "libraries.inc"
    };
    for (const RuleFile& file : files) {
      if (const absl::Status status = AddRules(file, /*built_in=*/true, rules); !status.ok()) {
        throw std::logic_error(std::string(status.message()));
      }
    }
    return std::make_shared<const Rules>(std::move(rules));
  }();
  return kRules;
}

absl::StatusOr<std::shared_ptr<const Rules>> ParseRules(const std::vector<RuleFile>& files) {
  Rules rules = *BuiltInRules();
  for (const RuleFile& file : files) {
    if (const absl::Status status = AddRules(file, /*built_in=*/false, rules); !status.ok()) return status;
    rules.user_files.push_back(file.name);
  }
  return std::make_shared<const Rules>(std::move(rules));
}

}  // namespace torchbpf
