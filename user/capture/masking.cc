#include "capture/masking.h"

#include "base/secrets.h"
#include "base/text.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxTextsKept = 4096;

}  // namespace

void LookMasker::Mask(std::string& text) {
  if (text.empty()) return;
  if (masked_.size() > kMaxTextsKept) masked_.clear();
  const auto [slot, is_new] = masked_.try_emplace(text);
  if (is_new) slot->second = MaskSecrets(text);
  text = slot->second;
}

void LookMasker::Mask(Look& look) {
  for (Process& process : look.processes) {
    for (std::string* text : {&process.name, &process.role, &process.title}) Mask(*text);
    for (std::string& path : process.user_paths) path = MaskSecretsInCodePath(path);
  }
  for (Thread& thread : look.threads) {
    Mask(thread.name);
    Mask(thread.short_name);
    if (!thread.task) continue;
    Mask(thread.task->what);
    Mask(thread.task->advice);
  }
  for (Resource& resource : look.resources) {
    // Two keys must not become one.
    const std::string key = resource.key;
    Mask(resource.key);
    if (resource.key != key) absl::StrAppend(&resource.key, " ", Fingerprint(key));
    for (std::string* text : {&resource.what, &resource.basis, &resource.advice}) Mask(*text);
    for (Party& party : resource.parties) {
      Mask(party.note);
      Mask(party.name);
    }
  }
  for (Rank& rank : look.ranks) Mask(rank.note);
  for (Gap& gap : look.gaps) Mask(gap.message);
}

}  // namespace torchbpf
