#include "capture/masking.h"

#include "base/secrets.h"
#include "base/text.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxTextsKept = 4096;

}  // namespace

template <typename String>
void InspectionMasker::Mask(String& text) {
  if (text.empty()) return;
  if (masked_.size() > kMaxTextsKept) masked_.clear();
  const auto [slot, is_new] = masked_.try_emplace(absl::string_view(text));
  if (is_new) slot->second = MaskSecrets(text);
  text = slot->second;
}

// Two keys must not become one.
template <typename String>
void InspectionMasker::MaskKey(String& key) {
  const std::string whole = key;
  Mask(key);
  if (key != whole) key = absl::StrCat(key, " ", Fingerprint(whole));
}

void InspectionMasker::Mask(Inspection& inspection) {
  for (Process& process : inspection.processes) {
    for (SharedString* text : {&process.name, &process.role, &process.title}) Mask(*text);
    for (std::string& path : process.user_paths) path = MaskSecretsInCodePath(path);
  }
  for (Thread& thread : inspection.threads) {
    Mask(thread.name);
    Mask(thread.short_name);
    Mask(thread.submodule);
    if (thread.result) {
      for (std::string& argument : thread.result->what.arguments) Mask(argument);
    }
    for (Provision& provision : thread.provides) MaskKey(provision.key.name);
    if (!thread.task) continue;
    Mask(thread.task->what);
    for (std::string& argument : thread.task->advice.arguments) Mask(argument);
  }
  for (Resource& resource : inspection.resources) {
    MaskKey(resource.key);
    for (Key& key : resource.needs) MaskKey(key.name);
    for (SharedString* text : {&resource.what, &resource.basis}) Mask(*text);
    for (std::string& argument : resource.advice.arguments) Mask(argument);
    for (Advice& reason : resource.reasons) {
      for (std::string& argument : reason.arguments) Mask(argument);
    }
    for (Party& party : resource.parties) {
      Mask(party.note);
      Mask(party.name);
    }
  }
  for (Rank& rank : inspection.ranks) Mask(rank.note);
  for (Gap& gap : inspection.gaps) Mask(gap.message);
}

}  // namespace torchbpf
