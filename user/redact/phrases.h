// Rewrites a text so that only the words which phrases.toml lists are left of it. That file explains the forms.
#pragma once

#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/string_view.h"
#include "redact/key.h"

namespace torchbpf {

class Phrases {
 public:
  explicit Phrases(const RedactionKey& key) : key_(key) {}

  // `form` names a list, or one of the forms that are built in. Empty if the text is, or if it does not fit.
  std::string Rewritten(absl::string_view form, absl::string_view text);
  // Whether all of it is public.
  bool Keeps(absl::string_view form, absl::string_view text) { return !text.empty() && Rewritten(form, text) == text; }

  static bool IsForm(absl::string_view form);

 private:
  std::optional<std::string> InForm(absl::string_view form, absl::string_view text, int depth) const;
  std::optional<std::string> InPhrase(absl::string_view phrase, absl::string_view text, int depth) const;

  RedactionKey key_;
  absl::flat_hash_map<std::pair<std::string, std::string>, std::string> known_;
};

}  // namespace torchbpf
